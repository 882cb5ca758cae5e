# A Python frame would be half of a small product's time. So `packed_gemm` has a vectorcall function, which
# multiplies at once unless an argument needs converting or explaining. Cython's own are several times slower.

from cpython.exc cimport PyErr_Clear, PyErr_ExceptionMatches, PyErr_Occurred
from cpython.long cimport PyLong_AsLongAndOverflow


cdef extern from "structmember.h":
    ctypedef struct PyMemberDef:
        const char *name
        int type
        Py_ssize_t offset
        int flags
        const char *doc
    enum: T_PYSSIZET, READONLY


cdef extern from "Python.h":
    ctypedef struct PyType_Slot:
        int slot
        void *pfunc
    ctypedef struct PyType_Spec:
        const char *name
        int basicsize, itemsize
        unsigned flags
        PyType_Slot *slots
    enum: Py_tp_members
    object PyType_FromSpecWithBases(PyType_Spec *, object bases)
    PyObject *PyDict_GetItemWithError(object, object)
    PyObject *PyTuple_GetItem(PyObject *, Py_ssize_t)
    Py_ssize_t PyTuple_Size(PyObject *)


# Python 3.11 has these too, but they are in the stable ABI's headers only from 3.12 on.
cdef unsigned HAVE_VECTORCALL = 1 << 11
cdef size_t ARGUMENT_COUNT_MASK = SIZE_MAX >> 1

cdef object matrix_type, numpy_double = np.float64, numpy_float = np.float32
cdef dict activations, result_types, precisions

cdef struct Keywords:
    PyObject *out
    PyObject *bias
    bint has_out_type
    Options options


cdef bint lies_beyond(PyArrayObject *upper, PyArrayObject *lower) noexcept:
    """Whether the first byte of `upper` comes after the last of `lower`."""
    cdef size_t start = <size_t>PyArray_BYTES(upper)
    cdef size_t end = <size_t>PyArray_BYTES(lower) + PyArray_ITEMSIZE(lower)
    cdef int axis
    for axis in range(PyArray_NDIM(upper)):
        start += min(PyArray_STRIDES(upper)[axis], 0) * (PyArray_DIMS(upper)[axis] - 1)
    for axis in range(PyArray_NDIM(lower)):
        end += max(PyArray_STRIDES(lower)[axis], 0) * (PyArray_DIMS(lower)[axis] - 1)
    return start >= end


cdef bint lie_apart(PyArrayObject *first, PyArrayObject *second) noexcept:
    return lies_beyond(first, second) or lies_beyond(second, first)


cdef inline bint is_readable(PyObject *array) noexcept:
    return PyArray_CheckExact(<object>array) and type_of(<PyArrayObject *>array) >= 0


cdef object as_readable(value):
    """An array with its values, or None if that takes the long way."""
    return value if is_readable(<PyObject *>value) else array_in(value)


cdef inline size_t step_of(PyArrayObject *array, int axis) noexcept:
    return max(PyArray_STRIDES(array)[axis], -PyArray_STRIDES(array)[axis])


cdef bint has_nested_axes(PyArrayObject *array) noexcept:
    """Whether each axis steps beyond all that the finer ones span, so that no elements overlap."""
    cdef npy_intp *shape = PyArray_DIMS(array)
    cdef size_t span
    cdef int axis, other
    for axis in range(PyArray_NDIM(array)):
        span = PyArray_ITEMSIZE(array)
        for other in range(PyArray_NDIM(array)):
            if other != axis and shape[other] > 1 and step_of(array, other) <= step_of(array, axis):
                span += step_of(array, other) * (shape[other] - 1)
        if shape[axis] > 1 and step_of(array, axis) < span:
            return False
    return True


cdef bint is_simple_out(const Keywords *keywords, PyArrayObject *a, int64_t n) noexcept:
    """Whether `out` passes the long way's checks, as far as a quick look can tell."""
    cdef PyArrayObject *out = <PyArrayObject *>keywords.out
    cdef int axis, last = PyArray_NDIM(a) - 1
    if last < 0 or not is_readable(keywords.out) or PyArray_NDIM(out) != last + 1:
        return False
    if type_of(out) > <int>c.FB_BFLOAT16 or not PyArray_ISWRITEABLE(out):
        return False
    if keywords.has_out_type and type_of(out) != <int>keywords.options.out_type:
        return False
    if not has_nested_axes(out):
        return False
    for axis in range(last + 1):
        if PyArray_DIMS(out)[axis] != (n if axis == last else PyArray_DIMS(a)[axis]):
            return False
    cdef bint has_bias = <object>keywords.bias is not None
    return lie_apart(out, a) and (not has_bias or lie_apart(out, <PyArrayObject *>keywords.bias))


cdef int look_up(dict table, key) except -2:
    """Its code, or -1. A `try` would take longer than the rest."""
    cdef PyObject *code = PyDict_GetItemWithError(table, key)
    if code:
        return <object>code
    if PyErr_Occurred() and not PyErr_ExceptionMatches(TypeError):
        return -2
    PyErr_Clear()
    return -1


cdef bint read_number(value, float *number) except -1:
    """Whether it is of a common type, and not too small for float32."""
    cdef int overflows = 0
    cdef double wide
    if type(value) is float or type(value) is numpy_double or type(value) is numpy_float:
        wide = value
    elif type(value) is int:
        wide = <double>PyLong_AsLongAndOverflow(value, &overflows)
    else:
        return False
    number[0] = <float>wide
    return not overflows and (number[0] != 0 or wide == 0)


cdef bint read_keyword(name, value, Keywords *keywords) except -1:
    """Whether it is a plain one. Names are nearly always interned, and take the long way if not."""
    cdef Options *options = &keywords.options
    cdef int code
    cdef long count
    if name is "bias":
        keywords.bias = <PyObject *>value
        return True
    if name is "out":
        keywords.out = <PyObject *>value
        return True
    if name is "activation":
        options.activation = code = look_up(activations, value)
        return code >= 0
    if name is "precision":
        options.allow_bfloat16 = code = look_up(precisions, value)
        return code >= 0
    if value is None:
        return name is "out_dtype" or name is "threads"
    if name is "out_dtype":
        keywords.has_out_type = True
        options.out_type = code = look_up(result_types, value)
        return code >= 0
    if name is "threads" and type(value) is int:
        count = PyLong_AsLongAndOverflow(value, &code)  # -1 if it overflows
        options.threads = <int>count
        return 0 < count <= c.FB_MOST_THREADS
    if name is "alpha":
        return read_number(value, &options.alpha)
    return name is "beta" and read_number(value, &options.beta)


cdef object take_long_way(function, PyObject **arguments, Py_ssize_t count, PyObject *names):
    cdef Py_ssize_t i
    cdef dict keywords = {}
    for i in range(PyTuple_Size(names) if names else 0):
        keywords[<object>PyTuple_GetItem(names, i)] = <object>arguments[count + i]
    return function.__wrapped__(*[<object>arguments[i] for i in range(count)], **keywords)


cdef object take_shortcut(function, PyObject **arguments, size_t flagged_count, PyObject *names):
    cdef Py_ssize_t i, count = flagged_count & ARGUMENT_COUNT_MASK
    cdef Keywords keywords = Keywords(<PyObject *>None, <PyObject *>None, False, Options(0, 1, 0, 0, 0, 0, 0))
    if count != 2 or type(<object>arguments[1]) is not matrix_type:
        return take_long_way(function, arguments, count, names)
    for i in range(PyTuple_Size(names) if names else 0):
        if not read_keyword(<object>PyTuple_GetItem(names, i), <object>arguments[count + i], &keywords):
            return take_long_way(function, arguments, count, names)
    cdef Matrix b = (<object>arguments[1])._native
    cdef bint has_bias = <object>keywords.bias is not None
    a, bias = as_readable(<object>arguments[0]), as_readable(<object>keywords.bias) if has_bias else None
    keywords.bias = <PyObject *>bias
    if a is None or b is None or (has_bias and bias is None):
        return take_long_way(function, arguments, count, names)
    if not (keywords.options.beta == 0 if <object>keywords.out is None
            else is_simple_out(&keywords, <PyArrayObject *>a, b.n)):
        return take_long_way(function, arguments, count, names)
    return multiply(a, b, <object>keywords.out, bias, &keywords.options)


def make_shortcut(base, tuple tables):
    """Returns an instance of a subclass of `base`, whose `__wrapped__` must be set to the long way."""
    global matrix_type, activations, result_types, precisions
    matrix_type, activations, result_types, precisions = tables
    cdef Py_ssize_t offset = base.__basicsize__
    cdef PyMemberDef members[2]
    members[0] = PyMemberDef("__vectorcalloffset__", T_PYSSIZET, offset, READONLY, NULL)
    members[1] = PyMemberDef(NULL, 0, 0, 0, NULL)
    cdef PyType_Slot slots[2]
    slots[0] = PyType_Slot(Py_tp_members, &members[0])
    slots[1] = PyType_Slot(0, NULL)
    cdef PyType_Spec spec = PyType_Spec(
        "fbgemm_py._kernels.Shortcut", <int>(offset + sizeof(void *)), 0, HAVE_VECTORCALL, &slots[0]
    )
    shortcut = PyType_FromSpecWithBases(&spec, (base,))()
    (<void **>(<char *><PyObject *>shortcut + offset))[0] = <void *>take_shortcut
    return shortcut
