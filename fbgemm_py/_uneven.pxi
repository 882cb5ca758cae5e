# The rows of an array such as `x[:, 1:]` are uneven: no single stride walks its leading axes. It is either
# copied, or taken an index of its first axis at a time, which reads the weights again for each.

cdef enum:
    LEAST_PART_ELEMENTS = 8192  # whose copying takes as long as a call
    CHEAP_PART_ROWS = 256  # beside which reading the weights again never shows
    PART_WORK_PER_THREAD = 1000000


cdef bint is_quicker_in_parts(a, Matrix b, out, const Options *options) except -1:
    cdef PyArrayObject *source = <PyArrayObject *>a
    cdef PyArrayObject *target = <PyArrayObject *>out
    cdef c.fb_view a_view, out_view
    cdef double copied = 0  # for each row
    if not describe(a, &a_view):
        copied += <double>a_view.cols
    if not describe(out, &out_view):
        copied += 2 * <double>out_view.cols
    if not copied or not PyArray_CheckExact(a) or not PyArray_CheckExact(out):
        return False
    if not a_view.rows or PyArray_NDIM(target) < 3 or PyArray_DIMS(target)[0] != PyArray_DIMS(source)[0]:
        return False
    cdef double rows = <double>a_view.rows / <double>PyArray_DIMS(source)[0]
    cdef double weights = <double>b.k * <double>b.n
    cdef int threads = options.threads if options.threads > 0 else default_threads
    # With few columns, a copy on one thread takes longer than the product would.
    if threads > 1 and b.n > 16 and rows * weights < <double>threads * PART_WORK_PER_THREAD:
        return False
    return rows * copied >= LEAST_PART_ELEMENTS and (rows >= CHEAP_PART_ROWS or rows * copied >= weights)
