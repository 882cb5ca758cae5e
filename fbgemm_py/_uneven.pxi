# The rows of an array such as `x[:, 1:]` are uneven: no single stride walks its leading axes. It is either
# copied, or taken in parts along its first axis, which reads the weights again for each.

cdef enum Way:
    WHOLE  # which copies whatever is uneven
    IN_PARTS
    INDEX_BY_INDEX  # a call for each, since the parts are uneven too

cdef enum:
    LEAST_PART_ELEMENTS = 2048  # whose copying takes as long as starting a part
    LEAST_CALL_ELEMENTS = 8192  # or a call
    CHEAP_PART_ROWS = 256  # beside which reading the weights again never shows
    CALL_WORK_PER_THREAD = 1000000


cdef bint describe_parts(a, out, c.fb_product *product) except -1:
    product.a_part_stride = PyArray_STRIDES(<PyArrayObject *>a)[0]
    product.out_part_stride = PyArray_STRIDES(<PyArrayObject *>out)[0]
    return ((product.a_part_stride | product.out_part_stride) % 4 == 0
            and describe_from(1, a, &product.a) and describe_from(1, out, &product.out))


cdef bint suits_calls(a, Matrix b, out, double rows, double copied, int threads) noexcept:
    if not PyArray_CheckExact(a) or not PyArray_CheckExact(out) or rows * copied < LEAST_CALL_ELEMENTS:
        return False
    # With few columns, a copy on one thread takes longer than the product would.
    return threads == 1 or b.n <= 16 or rows * b.k * b.n >= <double>threads * CALL_WORK_PER_THREAD


cdef Way way_for(a, Matrix b, out, c.fb_product *product) except *:
    """If that is in parts, it describes them in `product`."""
    cdef PyArrayObject *target = <PyArrayObject *>out
    cdef npy_intp parts = PyArray_DIMS(<PyArrayObject *>a)[0]
    cdef double copied = 0  # for each row
    if not describe(a, &product.a):
        copied += <double>product.a.cols
    if not describe(out, &product.out):
        copied += 2 * <double>product.out.cols
    if not copied or not product.a.rows or PyArray_NDIM(target) < 3 or PyArray_DIMS(target)[0] != parts:
        return WHOLE
    cdef double rows = <double>product.a.rows / <double>parts
    cdef double copying = rows * copied * (2 * product.threads - 1)  # the other threads wait for it
    if rows * copied < LEAST_PART_ELEMENTS or (rows < CHEAP_PART_ROWS and copying < <double>b.k * b.n):
        return WHOLE
    if describe_parts(a, out, product):
        product.more_parts = parts - 1
        return IN_PARTS
    return INDEX_BY_INDEX if suits_calls(a, b, out, rows, copied, product.threads) else WHOLE
