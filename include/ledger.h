/* Whether workers are paying their way on brief products. They don't when a busy system, or the host of a
 * virtual machine, runs them in turns with their caller. Times are in nanoseconds. Callers may race, since a
 * lost entry does no harm. */
#ifndef FB_LEDGER_H
#define FB_LEDGER_H

#include "atomic.h"

enum {
    FB_MOST_CREDIT = 4000000, /* which rides out a stall now and then */
    FB_MOST_DEBT = 400000,    /* which pays for waking the workers a few times */
    FB_PAUSE_PER_DEBT = 32,
    FB_LONGEST_PAUSE = 30000000,
};

typedef struct {
    fb_atomic balance, paused_until;
} fb_ledger;

FB_INLINE bool fb_is_paused(fb_ledger *ledger, int64_t now) {
    return now < fb_atomic_peek(&ledger->paused_until);
}

/* `saved` is how much longer a product would have taken without workers, and may be negative. */
FB_INLINE void fb_enter_saving(fb_ledger *ledger, int64_t now, int64_t saved) {
    const int64_t balance = fb_min(fb_atomic_peek(&ledger->balance) + saved, FB_MOST_CREDIT);
    const bool pauses = -balance > FB_MOST_DEBT;
    fb_atomic_exchange(&ledger->balance, pauses ? 0 : balance);
    if (pauses)
        fb_atomic_exchange(&ledger->paused_until,
                           now + fb_min(-balance * FB_PAUSE_PER_DEBT, FB_LONGEST_PAUSE));
}

#endif
