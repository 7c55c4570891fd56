# Numbering the distinct values of a column, with an int32 code for every row. The encoders go
# by first appearance, and also return the row of each.

cdef extern from *:
    """
    #define GOLDEN_RATIO_BITS 0x9e3779b97f4a7c15ULL
    """
    const uint64_t GOLDEN_RATIO_BITS


cdef enum:
    REMEMBERED_BITS = 10
    CACHED_BITS = 14  # of a table of slots that stays in the second cache


cdef struct Slot:
    uint64_t hash
    int64_t code_plus_one  # 0 while the slot is free


cdef inline uint64_t mixed(uint64_t word) noexcept nogil:
    """A bijection, so records of one word are equal exactly when their hashes are."""
    word *= GOLDEN_RATIO_BITS
    return (word ^ (word >> 32)) * GOLDEN_RATIO_BITS


cdef inline uint64_t record_hash(const char* record, Py_ssize_t size) noexcept nogil:
    cdef uint64_t word, state = 0
    cdef uint32_t half
    cdef Py_ssize_t i
    for i in range(size // 8):
        memcpy(&word, record + 8 * i, 8)
        state = mixed(state ^ word)
    if size % 8 == 0:
        return state
    word = 0
    if size % 8 >= 4:
        memcpy(&half, record + size - size % 8, 4)
        word = half
    for i in range(size - size % 4, size):
        word = (word << 8) | <uint8_t>record[i]
    return mixed(state ^ word)


cdef cnp.ndarray rehashed(cnp.ndarray old, int bits):
    cdef cnp.ndarray table = np.zeros((<Py_ssize_t>1 << bits, 2), np.int64)
    cdef Slot* slots = <Slot*>cnp.PyArray_DATA(table)
    cdef const Slot* previous = <Slot*>cnp.PyArray_DATA(old)
    cdef uint64_t at, mask = (<uint64_t>1 << bits) - 1
    cdef Py_ssize_t i, n = len(old)
    with nogil:
        for i in range(n):
            if previous[i].code_plus_one:
                at = previous[i].hash >> (64 - bits)
                while slots[at].code_plus_one:
                    at = (at + 1) & mask
                slots[at] = previous[i]
    return table


cdef tuple new_encoding(cnp.ndarray values):
    if cnp.PyArray_NDIM(values) != 1 or len(values) > INT32_MAX:
        raise ValueError("a kernel encodes one column of fewer than 2^31 rows")
    return np.empty(len(values), np.int32), np.empty(len(values), np.int32)


cdef struct RecordTable:
    Slot* slots
    int bits         # of a slot's number
    int32_t* firsts  # the row in which each code first appears
    Py_ssize_t found


cdef inline Py_ssize_t number_records(
    const char* data, Py_ssize_t size, Py_ssize_t step, Py_ssize_t row, Py_ssize_t rows,
    RecordTable* table, int32_t* codes,
) noexcept nogil:
    """From this row until the table is full. Gives the row at which it stopped."""
    cdef Slot* slots = table.slots
    cdef int shift = 64 - table.bits
    cdef uint64_t at, hash, mask = (<uint64_t>1 << table.bits) - 1
    cdef bint is_far = size <= 8 and table.bits > CACHED_BITS
    # A small table is kept sparse, since a second probe is a branch that cannot be predicted.
    cdef Py_ssize_t room = mask // (3 if table.bits > CACHED_BITS else 16)
    while row < rows:
        if is_far and row + 16 < rows:
            prefetch(slots + (record_hash(data + (row + 16) * step, size) >> shift), 0)
        hash = record_hash(data + row * step, size)
        at = hash >> shift
        while slots[at].code_plus_one and (slots[at].hash != hash or (size > 8 and memcmp(
            data + row * step, data + table.firsts[slots[at].code_plus_one - 1] * step, size
        ))):
            at = (at + 1) & mask
        if not slots[at].code_plus_one:
            if table.found >= room:
                break
            table.firsts[table.found] = row
            table.found += 1
            slots[at] = Slot(hash, table.found)
        codes[row] = slots[at].code_plus_one - 1
        row += 1
    return row


def encode_records(cnp.ndarray values not None):
    """For any type of fixed width whose values are equal when their bytes are."""
    first_rows, codes = new_encoding(values)
    cdef int32_t* out = <int32_t*>cnp.PyArray_DATA(codes)
    cdef const char* data = cnp.PyArray_BYTES(values)
    cdef Py_ssize_t size = cnp.PyArray_ITEMSIZE(values), step = cnp.PyArray_STRIDE(values, 0)
    cdef Py_ssize_t row = 0, rows = len(values)
    cdef cnp.ndarray slots = np.zeros((0, 2), np.int64)
    cdef RecordTable table = RecordTable(NULL, 8, <int32_t*>cnp.PyArray_DATA(first_rows), 0)
    while row < rows:
        table.bits += 2
        slots = rehashed(slots, table.bits)
        table.slots = <Slot*>cnp.PyArray_DATA(slots)
        with nogil:
            # A constant size in a call gives it a loop of its own, with no other loop inside.
            if size == 8:
                row = number_records(data, 8, step, row, rows, &table, out)
            elif size == 4:
                row = number_records(data, 4, step, row, rows, &table, out)
            else:
                row = number_records(data, size, step, row, rows, &table, out)
    return first_rows[:table.found], codes


def rank_dense(cnp.ndarray values not None, int64_t least, Py_ssize_t span):
    """For integers in [least, least + span): the sorted excesses over `least`, and the codes."""
    codes = np.empty(len(values), np.int32)
    cdef Strided view = strided(values, 1)
    if view.kind == b"f" or not 0 < span <= INT32_MAX:
        raise TypeError("only integers of a short span can index a table")
    present = np.zeros(span, np.uint8)
    cdef int32_t* out = <int32_t*>cnp.PyArray_DATA(codes)
    cdef uint8_t* seen = <uint8_t*>cnp.PyArray_DATA(present)
    cdef int64_t[TILE] buffer
    cdef const int64_t* keys
    cdef uint64_t at
    cdef Py_ssize_t i, n, start = 0, unseen = span
    with nogil:
        while start < view.rows:
            n = min(<Py_ssize_t>TILE, view.rows - start)
            keys = load_rows(&view, start, n, &buffer[0])
            for i in range(n):
                # Another thread may have changed the array since its span was measured.
                at = min(<uint64_t>keys[i] - <uint64_t>least, <uint64_t>span - 1)
                out[start + i] = at
            if unseen:
                for i in range(n):
                    unseen -= not seen[out[start + i]]
                    seen[out[start + i]] = 1
            start += n
    excess = np.flatnonzero(present)
    if len(excess) == span:
        return excess, codes
    cdef int32_t[::1] ranks = np.cumsum(present, dtype=np.int32)
    with nogil:
        for i in range(view.rows):
            out[i] = ranks[out[i]] - 1
    return excess, codes


def encode_objects(cnp.ndarray values not None):
    """For Python objects of any hashable type."""
    first_rows, codes = new_encoding(values)
    cdef int32_t[::1] firsts = first_rows
    cdef int32_t[::1] out = codes
    cdef dict seen = {}
    cdef Py_ssize_t i, found = 0
    cdef list items = values.tolist()
    # Rows often share their objects, so the latest at each of a few addresses is remembered.
    cdef Slot[1 << REMEMBERED_BITS] latest
    cdef Slot* slot
    cdef uint64_t address
    memset(latest, 0, sizeof(latest))
    for i in range(len(items)):
        item = items[i]
        address = <size_t><void*>item
        slot = &latest[(address * GOLDEN_RATIO_BITS) >> (64 - REMEMBERED_BITS)]
        if slot.hash != address:
            code = seen.get(item)
            if code is None:
                code = seen[item] = found
                firsts[found] = i
                found += 1
            slot[0] = Slot(address, <int64_t>code + 1)
        out[i] = slot.code_plus_one - 1
    return first_rows[:found], codes
