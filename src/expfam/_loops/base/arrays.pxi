# Reading NumPy arrays of any stride and number type in place, a few values at a time.

ctypedef fused number:
    double
    float
    int64_t
    int32_t
    int16_t
    int8_t
    uint64_t
    uint32_t
    uint16_t
    uint8_t

ctypedef fused wide:
    double
    int64_t


cdef struct Strided:
    const char* data  # NULL for an absent array
    Py_ssize_t rows, columns, row_step, column_step, itemsize
    char kind         # NumPy's: f, i, u or b


cdef Strided strided(cnp.ndarray array, int ndim) except *:
    """Describe an array, or None. The caller keeps it alive."""
    cdef Strided view
    memset(&view, 0, sizeof(view))
    if array is None:
        return view
    view.kind = array.descr.kind
    view.itemsize = cnp.PyArray_ITEMSIZE(array)
    if cnp.PyArray_NDIM(array) != ndim:
        raise ValueError(f"a kernel needs {ndim} dimensions, not {cnp.PyArray_NDIM(array)}")
    if not readable(array):
        raise TypeError(f"a kernel cannot read this array of {array.dtype} in place")
    view.data = cnp.PyArray_BYTES(array)
    view.rows = cnp.PyArray_DIM(array, 0)
    view.row_step = cnp.PyArray_STRIDE(array, 0)
    view.columns = cnp.PyArray_DIM(array, 1) if ndim == 2 else 1
    view.column_step = cnp.PyArray_STRIDE(array, 1) if ndim == 2 else view.itemsize
    return view


cpdef bint readable(cnp.ndarray array) noexcept:
    """Whether the kernels can read this array without a conversion."""
    if array is None or not cnp.PyArray_ISBEHAVED_RO(array):
        return False
    cdef int code = cnp.PyArray_TYPE(array)
    return cnp.NPY_BOOL <= code <= cnp.NPY_DOUBLE


cdef inline void widen(const number* x, Py_ssize_t step, Py_ssize_t n, wide* out) noexcept nogil:
    cdef Py_ssize_t i, j
    if step == sizeof(number):
        for i in range(n):
            out[i] = <wide>x[i]
        return
    for i from 0 <= i < n - 3 by 4:
        for j in range(4):
            out[i + j] = <wide>(<const number*>(<const char*>x + (i + j) * step))[0]
    for i in range(n - n % 4, n):
        out[i] = <wide>(<const number*>(<const char*>x + i * step))[0]


cdef const wide* load(
    const Strided* view, Py_ssize_t offset, Py_ssize_t step, Py_ssize_t n, wide* buffer
) noexcept nogil:
    """n values, `step` bytes apart: where they lie if they can be used so, else in `buffer`."""
    cdef const char* x = view.data + offset
    cdef Py_ssize_t i, size = view.itemsize
    if view.kind == b"f":
        if size == 4:
            widen(<const float*>x, step, n, buffer)
        elif wide is double and step == 8:
            return <const wide*>x
        else:
            widen(<const double*>x, step, n, buffer)
    elif view.kind == b"i":
        if size == 1:
            widen(<const int8_t*>x, step, n, buffer)
        elif size == 2:
            widen(<const int16_t*>x, step, n, buffer)
        elif size == 4:
            widen(<const int32_t*>x, step, n, buffer)
        elif wide is int64_t and step == 8:
            return <const wide*>x
        else:
            widen(<const int64_t*>x, step, n, buffer)
    elif size == 1:
        widen(<const uint8_t*>x, step, n, buffer)
        if view.kind == b"b":
            # A view of other bytes may hold any non-zero value for True.
            for i in range(n):
                buffer[i] = 1 if buffer[i] != 0 else 0
    elif size == 2:
        widen(<const uint16_t*>x, step, n, buffer)
    elif size == 4:
        widen(<const uint32_t*>x, step, n, buffer)
    else:
        widen(<const uint64_t*>x, step, n, buffer)
    return buffer


cdef inline const wide* load_rows(
    const Strided* view, Py_ssize_t start, Py_ssize_t n, wide* buffer
) noexcept nogil:
    return load(view, start * view.row_step, view.row_step, n, buffer)


cdef inline double* doubles(cnp.ndarray array) noexcept:
    """The memory of an array that the kernel made itself."""
    return <double*>cnp.PyArray_DATA(array)


cdef inline double* aligned(double* memory) noexcept:
    """The first whole cache line of memory that has 8 values to spare."""
    return <double*>((<size_t>memory + 63) & ~(<size_t>63))


cdef cnp.ndarray new_table(Py_ssize_t rows, Py_ssize_t columns):
    cdef cnp.npy_intp[2] shape = [rows, columns]
    return cnp.PyArray_ZEROS(2, shape, cnp.NPY_DOUBLE, 0)


cdef const int32_t* checked_codes(
    cnp.ndarray codes, Py_ssize_t rows, Py_ssize_t n_groups
) except? NULL:
    """Each row's group. NULL stands for `n_groups` runs of equal length."""
    if codes is None:
        if n_groups < 1 or rows % n_groups:
            raise ValueError("the rows do not split into equal runs")
        return NULL
    if not (cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(codes), cnp.NPY_INT32)
            and cnp.PyArray_ISCARRAY_RO(codes) and cnp.PyArray_SIZE(codes) == rows):
        raise ValueError("a kernel needs one contiguous int32 code for each row")
    cdef const uint32_t* unsigned_codes = <const uint32_t*>cnp.PyArray_DATA(codes)
    cdef uint32_t top = 0
    cdef Py_ssize_t i
    with nogil:
        for i in range(rows):
            top = max(top, unsigned_codes[i])
    if not 0 <= n_groups <= INT32_MAX or (rows and top >= n_groups):
        raise ValueError("a code lies outside the groups")
    return <const int32_t*>unsigned_codes


cdef int check_edges(const int64_t[::1] edges, Py_ssize_t rows) except -1:
    """Edges divide rows into runs: run g is edges[g]:edges[g + 1]."""
    cdef Py_ssize_t g, last = edges.shape[0] - 1
    if last < 0 or edges[0] < 0 or edges[last] > rows:
        raise ValueError("an edge lies outside the rows")
    for g in range(last):
        if edges[g] > edges[g + 1]:
            raise ValueError("the edges do not ascend")
    return 0
