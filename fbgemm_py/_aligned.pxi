# NumPy aligns arrays to 16 bytes, so most stores to a result would span two cache lines. This allocator wraps
# NumPy's own. Unlike a view of a larger array, the result then owns its data, and can be resized.

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from libc.stdint cimport SIZE_MAX, uint8_t, uintptr_t
from libc.string cimport strcpy


cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyDataMemAllocator:
        void *ctx
        void *(*malloc)(void *, size_t) noexcept nogil
        void *(*calloc)(void *, size_t, size_t) noexcept nogil
        void *(*realloc)(void *, void *, size_t) noexcept nogil
        void (*free)(void *, void *, size_t) noexcept nogil
    ctypedef struct PyDataMem_Handler:
        char name[127]
        uint8_t version
        PyDataMemAllocator allocator
    void *PyDataMem_DefaultHandler
    object PyDataMem_GetHandler()
    object PyDataMem_SetHandler(object)

cdef enum:
    LINE = 64

cdef PyDataMemAllocator inner
cdef PyDataMem_Handler aligned_handler
cdef object aligned_capsule


# The byte before the data says how far into its block the data starts.
cdef void *align(void *block) noexcept nogil:
    if not block:
        return NULL
    cdef uint8_t offset = <uint8_t>(LINE - <uintptr_t>block % LINE)
    (<uint8_t *>block)[offset - 1] = offset
    return <uint8_t *>block + offset


cdef uint8_t offset_of(void *data) noexcept nogil:
    return (<uint8_t *>data - 1)[0]


cdef void *aligned_malloc(void *context, size_t size) noexcept nogil:
    return align(inner.malloc(context, size + LINE)) if size <= SIZE_MAX - LINE else NULL


cdef void *aligned_calloc(void *context, size_t count, size_t size) noexcept nogil:
    if size and count > (SIZE_MAX - LINE) // size:
        return NULL
    return align(inner.calloc(context, count * size + LINE, 1))


# The data keeps its offset, and so may lose its alignment.
cdef void *aligned_realloc(void *context, void *data, size_t size) noexcept nogil:
    if not data or size > SIZE_MAX - LINE:
        return aligned_malloc(context, size)
    cdef uint8_t offset = offset_of(data)
    cdef void *block = inner.realloc(context, <uint8_t *>data - offset, size + LINE)
    return <uint8_t *>block + offset if block else NULL


cdef void aligned_free(void *context, void *data, size_t size) noexcept nogil:
    if data:
        inner.free(context, <uint8_t *>data - offset_of(data), size + LINE)


cdef make_aligned_handler():
    global inner, aligned_capsule
    cdef void *default = PyCapsule_GetPointer(<object>PyDataMem_DefaultHandler, "mem_handler")
    inner = (<PyDataMem_Handler *>default).allocator
    strcpy(aligned_handler.name, "fbgemm_py")
    aligned_handler.version = 1
    aligned_handler.allocator = PyDataMemAllocator(
        inner.ctx, aligned_malloc, aligned_calloc, aligned_realloc, aligned_free
    )
    aligned_capsule = PyCapsule_New(&aligned_handler, "mem_handler", NULL)


cdef object new_aligned_array(int ndim, npy_intp *shape, int type_number):
    current = PyDataMem_GetHandler()
    if current is not <object>PyDataMem_DefaultHandler:  # the program has an allocator of its own
        return PyArray_SimpleNew(ndim, shape, type_number)
    PyDataMem_SetHandler(aligned_capsule)
    try:
        return PyArray_SimpleNew(ndim, shape, type_number)
    finally:
        PyDataMem_SetHandler(current)
