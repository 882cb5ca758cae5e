# glibc maps each block of 32 MiB or more afresh, and faulting its pages in can take longer than the product.
# So a few that results have left are kept for the next. The system may take their pages back meanwhile.
# The GIL guards them, since NumPy holds it when it makes or frees an array.

cdef enum:
    MOST_SPARES = 4
    LEAST_SPARE_BYTES = 32 * 1024 * 1024 - 4096  # malloc adds its header, and rounds up to a page
    MOST_SPARE_BYTES = 256 * 1024 * 1024 + 4096  # of all together

ctypedef struct Spare:
    void *block
    size_t size

cdef PyDataMemAllocator inner  # NumPy's own
cdef Spare spares[MOST_SPARES]  # the oldest first
cdef int spare_count = 0
cdef size_t spare_bytes = 0


cdef Spare remove_spare(int index) noexcept nogil:
    global spare_count, spare_bytes
    cdef Spare spare = spares[index]
    cdef int later
    for later in range(index + 1, spare_count):
        spares[later - 1] = spares[later]
    spare_count -= 1
    spare_bytes -= spare.size
    return spare


cdef void free_oldest_spare() noexcept nogil:
    cdef Spare spare = remove_spare(0)
    inner.free(inner.ctx, spare.block, spare.size)


cdef void *take_block(size_t size) noexcept nogil:
    """The smallest spare that is large enough, cut to size. A new block takes the place of all spares."""
    if size < LEAST_SPARE_BYTES:
        return inner.malloc(inner.ctx, size)
    cdef int index, best = -1
    for index in range(spare_count):
        if spares[index].size >= size and (best < 0 or spares[index].size <= spares[best].size):
            best = index
    if best < 0:
        while spare_count:
            free_oldest_spare()
        return inner.malloc(inner.ctx, size)
    cdef Spare spare = remove_spare(best)
    cdef void *shortened = inner.realloc(inner.ctx, spare.block, size) if size < spare.size else NULL
    return shortened if shortened else spare.block


cdef void give_block_back(void *block, size_t size) noexcept nogil:
    global spare_count, spare_bytes
    if not LEAST_SPARE_BYTES <= size <= MOST_SPARE_BYTES or not c.fb_offer_pages(block, size):
        inner.free(inner.ctx, block, size)
        return
    while spare_count == MOST_SPARES or spare_bytes + size > MOST_SPARE_BYTES:
        free_oldest_spare()
    spares[spare_count] = Spare(block, size)
    spare_count += 1
    spare_bytes += size
