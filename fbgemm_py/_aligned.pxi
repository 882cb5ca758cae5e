# NumPy aligns arrays to 16 bytes, so most stores to a result would span two cache lines. This allocator wraps
# NumPy's own. Unlike a view of a larger array, the result then owns its data, and can be resized.

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from libc.stdint cimport SIZE_MAX, uint8_t, uintptr_t
from libc.string cimport strcpy

from contextvars import Context
from functools import partial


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

include "_spares.pxi"

cdef enum:
    LINE = 64
    HEADER = 16
    PADDING = HEADER + LINE

cdef struct WantedArray:
    int ndim
    npy_intp *shape
    int type_number

cdef PyDataMem_Handler aligned_handler
cdef WantedArray wanted  # `shape` is NULL unless one is being made
cdef object make_wanted_array


# A block starts with its size, since the one that NumPy frees it with is only a guess from the array's shape.
# The byte before the data says how far into the block the data starts.
cdef void *data_in(void *block, size_t size, uint8_t offset) noexcept nogil:
    if not block:
        return NULL
    (<size_t *>block)[0] = size + PADDING
    (<uint8_t *>block)[offset - 1] = offset
    return <uint8_t *>block + offset


cdef void *align(void *block, size_t size) noexcept nogil:
    return data_in(block, size, <uint8_t>(PADDING - (<uintptr_t>block + HEADER) % LINE))


cdef uint8_t offset_of(void *data) noexcept nogil:
    return (<uint8_t *>data - 1)[0]


cdef void *aligned_malloc(void *context, size_t size) noexcept nogil:
    return align(take_block(size + PADDING), size) if size <= SIZE_MAX - PADDING else NULL


cdef void *aligned_calloc(void *context, size_t count, size_t size) noexcept nogil:
    if size and count > (SIZE_MAX - PADDING) // size:
        return NULL
    return align(inner.calloc(context, count * size + PADDING, 1), count * size)


# The data keeps its offset, and so may lose its alignment.
cdef void *aligned_realloc(void *context, void *data, size_t size) noexcept nogil:
    if not data or size > SIZE_MAX - PADDING:
        return aligned_malloc(context, size)
    cdef uint8_t offset = offset_of(data)
    return data_in(inner.realloc(context, <uint8_t *>data - offset, size + PADDING), size, offset)


cdef void aligned_free(void *context, void *data, size_t size) noexcept nogil:
    cdef void *block
    if data:
        block = <uint8_t *>data - offset_of(data)
        give_block_back(block, (<size_t *>block)[0])


cdef make_aligned_handler():
    global inner, make_wanted_array
    cdef void *default = PyCapsule_GetPointer(<object>PyDataMem_DefaultHandler, "mem_handler")
    inner = (<PyDataMem_Handler *>default).allocator
    strcpy(aligned_handler.name, "fbgemm_py")
    aligned_handler.version = 1
    aligned_handler.allocator = PyDataMemAllocator(
        inner.ctx, aligned_malloc, aligned_calloc, aligned_realloc, aligned_free
    )
    # NumPy keeps its allocator in a context variable. Entering a context is much quicker than setting that.
    context = Context()
    context.run(use_aligned_handler)
    make_wanted_array = partial(context.run, new_wanted_array)


def use_aligned_handler():
    PyDataMem_SetHandler(PyCapsule_New(&aligned_handler, "mem_handler", NULL))


def new_wanted_array():
    return PyArray_SimpleNew(wanted.ndim, wanted.shape, wanted.type_number)


cdef object new_aligned_array(int ndim, npy_intp *shape, int type_number):
    global wanted
    # The program may have an allocator of its own. A context can't be entered twice at once.
    if PyDataMem_GetHandler() is not <object>PyDataMem_DefaultHandler or wanted.shape:
        return PyArray_SimpleNew(ndim, shape, type_number)
    wanted = WantedArray(ndim, shape, type_number)
    try:
        return make_wanted_array()
    finally:
        wanted.shape = NULL
