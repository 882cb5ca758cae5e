# The rows of an array such as `x[:, 1:]` are uneven: no single stride walks its leading axes. It is either
# copied, or taken in parts along its first axis, which reads the weights again for each.

cdef enum Way:
    WHOLE  # which copies whatever is uneven
    IN_PARTS
    INDEX_BY_INDEX  # a call for each, since the parts are uneven too

cdef enum:
    LEAST_PART_ELEMENTS = 2560  # whose copying takes as long as starting a part
    LEAST_CALL_ELEMENTS = 8192  # or a call
    LONE_ROW_ELEMENTS = 96  # or starting to copy a row that does not follow the last
    CHEAP_PART_ROWS = 256  # beside which reading the weights again never shows
    CALL_WORK_PER_THREAD = 1000000


cdef double copying_cost(const c.fb_view *view) noexcept:
    """Of one row, as so many elements of a long run."""
    if view.cols == 1 or view.row_stride == view.cols * view.col_stride:
        return <double>view.cols
    return 3 * <double>view.cols + LONE_ROW_ELEMENTS


cdef bint describe_parts(a, out, c.fb_product *product) except -1:
    product.a_part_stride = PyArray_STRIDES(<PyArrayObject *>a)[0]
    product.out_part_stride = PyArray_STRIDES(<PyArrayObject *>out)[0]
    return ((product.a_part_stride | product.out_part_stride) % 4 == 0
            and describe_from(1, a, &product.a) and describe_from(1, out, &product.out))


cdef bint repays_rereading(Matrix b, double rows, double copied) noexcept:
    return rows >= CHEAP_PART_ROWS or rows * copied >= <double>b.k * b.n


cdef bint suits_calls(a, Matrix b, out, double rows, double copied, int threads) noexcept:
    if not PyArray_CheckExact(a) or not PyArray_CheckExact(out):
        return False
    # With few columns, a copy on one thread takes longer than the product would.
    if threads > 1 and b.n > 16 and rows * b.k * b.n < <double>threads * CALL_WORK_PER_THREAD:
        return False
    return rows * copied >= LEAST_CALL_ELEMENTS and repays_rereading(b, rows, copied)


cdef Way way_for(a, Matrix b, out, c.fb_product *product) except *:
    """If that is in parts, it describes them in `product`. What is copied, and its cost, are for one row."""
    cdef PyArrayObject *target = <PyArrayObject *>out
    cdef npy_intp parts = PyArray_DIMS(<PyArrayObject *>a)[0]
    cdef int a_copies = 0 if describe(a, &product.a) else 1
    cdef int out_copies = 0 if describe(out, &product.out) else 2
    if not a_copies + out_copies or PyArray_NDIM(target) < 3 or PyArray_DIMS(target)[0] != parts or not parts:
        return WHOLE
    cdef double rows = <double>product.a.rows / <double>parts
    cdef double copied = a_copies * <double>product.a.cols + out_copies * <double>product.out.cols
    cdef double cost = a_copies * copying_cost(&product.a) + out_copies * copying_cost(&product.out)
    cdef int waiting = 2 * product.threads - 1  # a copy holds up all threads
    if rows * cost < LEAST_PART_ELEMENTS or not repays_rereading(b, rows, waiting * cost):
        return WHOLE
    if describe_parts(a, out, product):
        product.more_parts = parts - 1
        return IN_PARTS
    return INDEX_BY_INDEX if suits_calls(a, b, out, rows, copied, product.threads) else WHOLE
