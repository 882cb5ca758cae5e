/* How threads deal out the units of a plan. Each has a share of its own, and helps the others once that is
 * done. So they seldom write the same cache line, and find the same data in their caches on the next call. */
#ifndef FB_SHARES_H
#define FB_SHARES_H

#include "atomic.h"

/* Units are numbered along the rows of `out`. */
typedef struct {
    int64_t across;                  /* units in one block of rows */
    int64_t units;                   /* in all */
    int64_t least_units, most_units; /* in one task; the end of a block or share may cut it shorter */
    int whole;                       /* so many are best taken together */
    int threads;
} fb_split;

/* Any more threads than this have a share in common. */
enum { FB_MOST_SHARES = 256 };

/* CPUs fetch lines in pairs, so it takes two. */
typedef struct {
    fb_atomic left, start, end;
    char gap[128 - 3 * sizeof(fb_atomic)];
} fb_share;

/* One thread's way through the shares. */
typedef struct {
    fb_share *shares;
    const fb_split *split;
    int count, own, turn;
    bool goes_forward;      /* through its own share */
    int64_t next, last_end; /* what it has claimed and not yet run */
} fb_claims;

/* Consecutive units within one block of rows. */
typedef struct {
    int64_t unit, units;
} fb_task;

void fb_deal_shares(const fb_split *split, fb_share *shares);
/* Threads may have any numbers. All must agree on `is_reversed`. */
fb_claims fb_start_claims(const fb_split *split, fb_share *shares, int thread, bool is_reversed);
/* False once all units are claimed. */
bool fb_claim_task(fb_claims *claims, fb_task *task);

#endif
