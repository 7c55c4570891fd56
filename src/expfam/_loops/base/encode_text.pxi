# Numbering the strings of an Arrow column where they lie, with no Python object for each row.
# The column comes through Arrow's C stream interface, so this needs no Arrow library.

cdef extern from "_loops/base/arrow.h":
    struct ArrowSchema:
        const char* format
        void (*release)(ArrowSchema*) noexcept
    struct ArrowArray:
        int64_t length, null_count, offset, n_buffers
        const void** buffers
        void (*release)(ArrowArray*) noexcept
    struct ArrowArrayStream:
        int (*get_schema)(ArrowArrayStream*, ArrowSchema*) noexcept
        int (*get_next)(ArrowArrayStream*, ArrowArray*) noexcept

cdef enum:
    INLINE_BYTES = 12  # of the longest string that a view holds itself, and so does a key
    VIEW_BYTES = 16

cdef enum TextLayout:
    OFFSETS, LARGE_OFFSETS, VIEWS

cdef dict TEXT_LAYOUTS = {b"u": OFFSETS, b"U": LARGE_OFFSETS, b"vu": VIEWS}

# Those of the head and the tail of a key, for each size of a short string.
cdef uint64_t[INLINE_BYTES + 1][2] KEPT_BITS = [
    ((1 << 8 * min(4 + size, 8)) - 1, (1 << 8 * max(size - 4, 0)) - 1)
    for size in list(range(INLINE_BYTES + 1))
]


cdef struct Text:
    const char* start
    int64_t size  # below 0 if the column points outside its buffers


cdef struct TextKey:
    # A short string's view, as it lies in little-endian memory: its size, its bytes, and zeros.
    # A long one has a size that no view could have and then its own, and a hash as the tail.
    uint64_t head, tail


cdef inline TextKey short_key(const char* start, uint64_t size) noexcept nogil:
    """INLINE_BYTES are read, however short it is."""
    cdef uint32_t first
    cdef uint64_t rest
    memcpy(&first, start, 4)
    memcpy(&rest, start + 4, 8)
    return TextKey((size | <uint64_t>first << 32) & KEPT_BITS[size][0], rest & KEPT_BITS[size][1])


cdef inline TextKey key_of(Text text) noexcept nogil:
    cdef char[INLINE_BYTES] padded
    cdef uint64_t last
    if text.size <= INLINE_BYTES:
        memset(padded, 0, INLINE_BYTES)
        return short_key(<char*>memcpy(padded, text.start, text.size), text.size)
    memcpy(&last, text.start + text.size - 8, 8)
    return TextKey(
        <uint64_t>text.size << 32 | UINT32_MAX,
        record_hash(text.start, (text.size - 1) // 8 * 8) ^ last,
    )


cdef inline bint is_null(const uint8_t* validity, int64_t row) noexcept nogil:
    return validity != NULL and not validity[row >> 3] >> (row & 7) & 1


cdef inline int64_t offset_at(const void* offsets, TextLayout layout, int64_t row) noexcept nogil:
    """A buffer that has come from another process need not be aligned."""
    cdef int32_t narrow
    cdef int64_t large
    if layout == OFFSETS:
        memcpy(&narrow, <const char*>offsets + 4 * row, 4)
        return narrow
    memcpy(&large, <const char*>offsets + 8 * row, 8)
    return large


cdef inline int64_t end_of_text(const ArrowArray* array, TextLayout layout) noexcept nogil:
    """Where the buffer of a column with offsets ends. One of empty strings may have none."""
    if array.buffers[2] == NULL:
        return 0
    return offset_at(array.buffers[1], layout, array.offset + array.length)


cdef inline Text text_at_offsets(
    const ArrowArray* array, TextLayout layout, int64_t row
) noexcept nogil:
    cdef int64_t start = offset_at(array.buffers[1], layout, row)
    cdef int64_t stop = offset_at(array.buffers[1], layout, row + 1)
    if not 0 <= start <= stop <= end_of_text(array, layout) or stop - start > INT32_MAX:
        return Text(NULL, -1)
    if start == stop:
        return Text("", 0)
    return Text(<const char*>array.buffers[2] + start, stop - start)


cdef inline Text text_in_view(const ArrowArray* array, int64_t row) noexcept nogil:
    """The last buffer holds the sizes of those in which the long strings lie."""
    cdef const char* view = <const char*>array.buffers[1] + row * VIEW_BYTES
    cdef const void* buffer_sizes = array.buffers[array.n_buffers - 1]
    cdef uint32_t size, buffer, offset
    memcpy(&size, view, 4)
    if size <= INLINE_BYTES:
        return Text(view + 4, size)
    memcpy(&buffer, view + 8, 4)
    memcpy(&offset, view + 12, 4)
    if (buffer >= array.n_buffers - 3
            or <int64_t>offset + size > offset_at(buffer_sizes, LARGE_OFFSETS, buffer)):
        return Text(NULL, -1)
    return Text(<const char*>array.buffers[2 + buffer] + offset, size)


cdef struct TextSlot:
    TextKey key
    const char* start
    int32_t size
    int32_t code_plus_one  # 0 while the slot is free


cdef struct TextTable:
    TextSlot* slots
    int bits  # of a slot's number
    Py_ssize_t found, room


cdef inline uint64_t first_probe(TextKey key, int bits) noexcept nogil:
    cdef uint64_t spread = key.head * GOLDEN_RATIO_BITS
    return (((spread << 32 | spread >> 32) ^ key.tail) * GOLDEN_RATIO_BITS) >> (64 - bits)


cdef inline bint holds(const TextSlot* slot, TextKey key) noexcept nogil:
    return slot.key.head == key.head and slot.key.tail == key.tail


cdef inline TextSlot* slot_for(const TextTable* table, TextKey key, Text text) noexcept nogil:
    """That which holds the text, or else the free one where it belongs."""
    cdef uint64_t at = first_probe(key, table.bits)
    cdef TextSlot* slot = table.slots + at
    while slot.code_plus_one and not (holds(slot, key) and (
        text.size <= INLINE_BYTES or memcmp(slot.start, text.start, text.size) == 0
    )):
        at = (at + 1) & ((<uint64_t>1 << table.bits) - 1)
        slot = table.slots + at
    return slot


cdef cnp.ndarray enlarge(TextTable* table):
    """Move the keys to more slots, which last as long as the array that is returned."""
    cdef TextTable old = table[0]
    table.bits = old.bits + (3 if old.bits < 16 else 1)
    table.room = (<Py_ssize_t>1 << table.bits) // (6 if table.bits < 16 else 2)
    cdef cnp.ndarray memory = np.zeros(sizeof(TextSlot) * ((<size_t>1 << table.bits) + 1), np.uint8)
    cdef TextSlot slot
    cdef Py_ssize_t i
    table.slots = <TextSlot*>cnp.PyArray_DATA(memory)
    with nogil:
        for i in range(<Py_ssize_t>1 << old.bits if old.found else 0):
            slot = old.slots[i]
            if slot.code_plus_one:
                slot_for(table, slot.key, Text(slot.start, slot.size))[0] = slot
    return memory


cdef inline int64_t look_up_short(
    TextLayout layout, const ArrowArray* array, int64_t row, const TextTable* table, int32_t* codes
) noexcept nogil:
    """The quick loop, for short strings that have been seen. Gives the first other row."""
    cdef const uint8_t* validity = <const uint8_t*>array.buffers[0] if array.null_count else NULL
    cdef const char* entries = <const char*>array.buffers[1]
    cdef const char* data = <const char*>array.buffers[2]
    cdef int64_t last_start = 0 if layout == VIEWS else end_of_text(array, layout) - INLINE_BYTES
    cdef int64_t start, size, offset = array.offset, length = array.length
    cdef const TextSlot* slots = table.slots
    cdef const TextSlot* slot
    cdef int bits = table.bits
    cdef TextKey key
    while row < length and not is_null(validity, offset + row):
        if layout == VIEWS:
            prefetch(entries + (offset + row) * VIEW_BYTES, LOOK_AHEAD)
            memcpy(&key, entries + (offset + row) * VIEW_BYTES, VIEW_BYTES)
        else:
            start = offset_at(entries, layout, offset + row)
            size = <uint64_t>offset_at(entries, layout, offset + row + 1) - <uint64_t>start
            if <uint64_t>size > INLINE_BYTES or not 0 <= start <= last_start:
                break
            key = short_key(data + start, size)
        slot = slots + first_probe(key, bits)
        slot += not holds(slot, key)  # the second place, for which the table has a spare slot
        if not (holds(slot, key) and slot.code_plus_one):
            break
        codes[row] = slot.code_plus_one - 1
        row += 1
    return row


cdef int64_t number_rows(
    TextLayout layout, const ArrowArray* array, int64_t row, TextTable* table, int32_t* codes
) noexcept nogil:
    """Until the table is full. Gives the row at which it stopped, or -1 for an unsound one."""
    cdef Text text = Text(NULL, 0)
    cdef TextKey key
    cdef TextSlot* slot
    while row < array.length and table.found < table.room:
        # A constant layout in each call gives each a loop of its own.
        if text.size > INLINE_BYTES:
            pass  # long strings come together
        elif layout == VIEWS:
            row = look_up_short(VIEWS, array, row, table, codes)
        elif layout == OFFSETS:
            row = look_up_short(OFFSETS, array, row, table, codes)
        else:
            row = look_up_short(LARGE_OFFSETS, array, row, table, codes)
        if row == array.length:
            break
        codes[row] = -1
        if not is_null(<const uint8_t*>array.buffers[0], array.offset + row):
            text = (text_in_view(array, array.offset + row) if layout == VIEWS
                    else text_at_offsets(array, layout, array.offset + row))
            if text.size < 0:
                return -1
            key = key_of(text)
            slot = slot_for(table, key, text)
            if not slot.code_plus_one:
                table.found += 1
                slot[0] = TextSlot(key, text.start, text.size, table.found)
            codes[row] = slot.code_plus_one - 1
        row += 1
    return row


@cython.final
@cython.internal
cdef class ArrowChunk:
    """One array of a stream, whose memory lasts as long as this does."""

    cdef ArrowArray array

    def __dealloc__(self):
        if self.array.release != NULL:
            self.array.release(&self.array)


cdef list chunks_of(ArrowArrayStream* stream):
    cdef list chunks = []
    cdef ArrowChunk chunk
    while True:
        chunk = ArrowChunk()
        if stream.get_next(stream, &chunk.array):
            raise ValueError("an Arrow column could not be read")
        if chunk.array.release == NULL:
            return chunks
        chunks.append(chunk)


cdef object layout_of(ArrowArrayStream* stream):
    cdef ArrowSchema schema
    if stream.get_schema(stream, &schema):
        raise ValueError("an Arrow column could not be read")
    cdef bytes format = schema.format
    schema.release(&schema)
    return TEXT_LAYOUTS.get(format)


def encode_text(column):
    """The distinct strings as they first appear, and each row's code, which is -1 for a null.

    `column` has `__arrow_c_stream__`. None if it does not hold plain strings.
    """
    capsule = column.__arrow_c_stream__()
    cdef ArrowArrayStream* stream = <ArrowArrayStream*>PyCapsule_GetPointer(
        capsule, "arrow_array_stream"
    )
    if (found_layout := layout_of(stream)) is None:
        return None
    cdef TextLayout layout = found_layout
    cdef list chunks = chunks_of(stream)
    cdef ArrowChunk chunk
    cdef Py_ssize_t rows = 0
    for chunk in chunks:
        rows += chunk.array.length
    if rows > INT32_MAX:
        raise ValueError("a kernel encodes one column of fewer than 2^31 rows")
    cdef cnp.ndarray codes = np.empty(rows, np.int32)
    cdef int32_t* out = <int32_t*>cnp.PyArray_DATA(codes)
    cdef TextTable table = TextTable(NULL, 7, 0, 0)
    cdef int64_t row
    memory = enlarge(&table)
    for chunk in chunks:
        row = 0
        while row < chunk.array.length:
            if table.found == table.room:
                memory = enlarge(&table)
            with nogil:
                row = number_rows(layout, &chunk.array, row, &table, out)
            if row < 0:
                raise ValueError("an Arrow column points outside its buffers")
        out += row
    cdef cnp.ndarray labels = np.empty(table.found, object)
    cdef const TextSlot* slot
    cdef Py_ssize_t i
    for i in range(len(memory) // sizeof(TextSlot)):
        slot = table.slots + i
        if slot.code_plus_one:
            labels[slot.code_plus_one - 1] = slot.start[:slot.size].decode("utf-8")
    return labels, codes
