/* Gives each packed matrix a heap block of its exact size, through the linker's --wrap. AddressSanitizer sees
 * nothing wrong with a stray access to a shared mapping, or to slack that is kept for alignment. */
#include "allocate.h"

#include <stdlib.h>

fb_region __wrap_fb_region_allocate(size_t bytes) {
    void *data;
    if (posix_memalign(&data, 64, bytes) != 0)
        return (fb_region){0};
    return (fb_region){.data = memset(data, 0, bytes), .origin = data};
}
