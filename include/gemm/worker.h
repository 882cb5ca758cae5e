/* What one thread works with: its scratch, and the slab that it has loaded. */
#ifndef FB_GEMM_WORKER_H
#define FB_GEMM_WORKER_H

#include "shares.h"
#include "view.h"

enum {
    FB_MAX_BLOCK_ROWS = 256,
    FB_TINY_SIDE = 64, /* with K and N up to this, setting up a task shows, and blocks are taller */
    FB_MAX_TINY_BLOCK_ROWS = 768,
    FB_FEWEST_EDGE_ROWS = 48, /* that make up for widening an edge's weights beforehand */
    FB_GROUP = 4,             /* panels; as many as the widest tile has */
    FB_MAX_GROUP = 64,        /* when they are streamed whole, or go to the plain kernel */
    FB_MAX_BARE_GROUP = 256,  /* when neither their weights nor their sums need scratch */
    FB_MOST_SHORT_GROUPS = 8, /* that are taken as one, when K is short */
    FB_SCALE_ROWS = 512,      /* of all of a slice's panels */
    FB_SLICE_FLOATS = FB_GROUP * FB_CHUNK * FB_PANEL,
    FB_WIDENED_SLICES = 4,
    FB_SLAB_FLOATS = 128 * 1024,
    FB_SUMS_FLOATS = 768 * 1024,
    FB_TILE_FLOATS = FB_MAX_ROWS * FB_MAX_GROUP * FB_PANEL,
};

typedef struct {
    fb_share shares[FB_MOST_SHARES]; /* only in the caller's, where all threads use them */
    float widened[FB_WIDENED_SLICES * (FB_SLICE_FLOATS + FB_SLICE_FLOATS / 64)]; /* staggered */
    float scales[FB_SCALE_ROWS * FB_PANEL];
    float raised_scales[FB_SCALE_ROWS * FB_PANEL];
    float bias[FB_MAX_GROUP * FB_PANEL];
    float segment_sums[FB_MOST_TABLE_ROWS * (FB_MAX_GROUP + 1) * FB_PANEL]; /* staggered */
    float result[FB_TILE_FLOATS];
    float slab[FB_SLAB_FLOATS + FB_MAX_BLOCK_ROWS * 2 * FB_PANEL]; /* with each row's padding */
    float sums[FB_SUMS_FLOATS];
} fb_gemm_scratch;

/* Where the weights are decoded. */
typedef enum {
    FB_IN_REGISTERS,  /* by every tile */
    FB_BY_FIRST_TILE, /* which leaves them in scratch for the others */
    FB_IN_RELAY,      /* the same as float16, by a kernel that is one tile to the drivers */
    FB_BEFORE_TILES,  /* into scratch, where a gain or scales can be applied to them */
} fb_decoding;

/* Rows of `a` as the tiles take them, and the way to the weights that goes with them. */
typedef struct {
    fb_window window;
    const float *data;
    ptrdiff_t stride, step; /* from row to row, and from k to k */
    int64_t padded_k;       /* where a last slice starts that is taken from scratch instead, or INT64_MAX */
    fb_route route;
    fb_decoding decoding;
    fb_multiply_kernel *doubled; /* NULL unless one tile takes more than FB_MAX_ROWS; never plain */
    bool is_interleaved;         /* for that tile */
    bool has_headroom;      /* `data` lacks FB_HEADROOM of the route's gain, and the scales make up for it */
    bool has_adjacent_rows; /* it is plain, and part of a column-major `a` */
    bool is_plain;          /* for the plain kernel, which needs no padding */
    bool takes_quads;       /* for the last columns, if it is plain */
    bool absorbs_epilogue;  /* kernels without scales may take alpha and `out` */
    bool is_dot;            /* `data` holds pairs of bfloat16 */
    bool is_new;            /* until it has been through a group, so it and the first slice may be uncached */
    bool lacks_pairs;       /* until the pairing kernel has taken it through a group */
} fb_slab;

FB_INLINE int fb_chunk_of(const fb_slab *slab) { return slab->is_dot ? FB_DOT_CHUNK : FB_CHUNK; }

typedef struct {
    const fb_kernel_set *set;
    const fb_product *product;
    fb_gemm_scratch *scratch;
    bool is_repeat; /* the weights were used so lately that they are cached, if they fit */
    bool takes_amx, pairs_in_tiles;
    int64_t slab_uses; /* about how many columns it will multiply by a slab that it loads */
    fb_slab slab;
} fb_worker;

/* Loading a slab sets the rest, which GCC would be slow to clear. */
FB_INLINE void fb_start_worker(fb_worker *worker, const fb_kernel_set *set, const fb_product *product,
                               fb_gemm_scratch *scratch, bool is_repeat) {
    worker->set = set;
    worker->product = product;
    worker->scratch = scratch;
    worker->is_repeat = is_repeat;
    worker->takes_amx = worker->pairs_in_tiles = false;
    worker->slab.window.rows = 0;
}

FB_INLINE bool fb_has_wide_tiles(const fb_kernel_set *set) { return set->tile_panels > 1; }

#endif
