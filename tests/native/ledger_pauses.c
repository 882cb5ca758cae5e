/* The ledger keeps workers that help and rests those that don't. The clock is only a number. */
#include "ledger.h"
#include "sample_product.h"

enum { ALONE = 20000, MILLISECOND = 1000000 };

static fb_ledger ledger;
static int64_t now;

/* Runs products that take `shared` with workers, and returns the mean time of one. */
static int64_t mean_time(int products, int64_t shared) {
    const int64_t start = now;
    for (int i = 0; i < products; i++) {
        const bool is_paused = fb_is_paused(&ledger, now);
        now += is_paused ? ALONE : shared;
        if (!is_paused)
            fb_enter_saving(&ledger, now, ALONE - shared);
    }
    return (now - start) / products;
}

int main(void) {
    mean_time(3, 5 * ALONE); /* waking the workers */
    CHECK(mean_time(1000, ALONE / 2) == ALONE / 2);

    mean_time(1, 3 * MILLISECOND); /* one stall */
    CHECK(mean_time(1000, ALONE / 2) == ALONE / 2);

    CHECK(mean_time(100000, 4 * ALONE) < ALONE * 1.04);

    now += 30 * MILLISECOND;
    mean_time(1, 60000 * (int64_t)MILLISECOND); /* the process was stopped */
    CHECK(fb_is_paused(&ledger, now));
    now += 30 * MILLISECOND;
    CHECK(mean_time(1000, ALONE / 2) == ALONE / 2);
    puts("the ledger pauses when it should");
    return 0;
}
