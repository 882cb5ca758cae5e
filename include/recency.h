/* A guess at which matrices the caches hold. Its clock counts the bytes of weights that products have read.
 * Callers may race, since a wrong guess changes no result. */
#ifndef FB_RECENCY_H
#define FB_RECENCY_H

#include "atomic.h"

/* Notes a use of a matrix of so many bytes. Returns whether it was the last to be used, or fits in `room`
 * with all that have been since. `last_use` is 0 before the first. */
FB_INLINE bool fb_note_use(fb_atomic *clock, fb_atomic *last_use, int64_t bytes, int64_t room) {
    const uint64_t then = (uint64_t)fb_atomic_peek(last_use), before = (uint64_t)fb_atomic_peek(clock);
    if (then && then == before) /* threads that share one matrix then write nothing */
        return true;
    const uint64_t now = before + (uint64_t)bytes;
    fb_atomic_poke(clock, (int64_t)now);
    fb_atomic_poke(last_use, (int64_t)now);
    return then && now - then <= (uint64_t)room;
}

#endif
