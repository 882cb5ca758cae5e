/* Memory for packed matrices and for scratch. Everything is aligned to a cache line. */
#ifndef FB_ALLOCATE_H
#define FB_ALLOCATE_H

#include "compiler.h"

typedef struct {
    void *data; /* NULL if the allocation failed */
    void *origin;
    size_t mapped_bytes; /* 0 if it came from malloc */
} fb_region;

/* Zeroed, and on huge pages where the system has them. */
fb_region fb_region_allocate(size_t bytes);
void fb_region_free(fb_region region);

/* All the working memory of one thread, whatever the size of its job. Pages are touched as needed. */
enum { FB_SCRATCH_BYTES = 4 << 20 };

void *fb_scratch_acquire(void); /* NULL when memory runs out */
void fb_scratch_release(void *scratch);

#endif
