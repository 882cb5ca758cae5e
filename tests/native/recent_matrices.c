/* Which matrices count as cached. */
#include "recency.h"
#include "sample_product.h"

enum { ROOM = 1000, MOST_LAYERS = 4 };

/* Takes new layers in turn for three rounds, and returns how many of those uses counted as cached. */
static int cached_uses(fb_atomic *clock, int layers, int64_t bytes) {
    fb_atomic last_uses[MOST_LAYERS] = {0};
    int count = 0;
    for (int use = 0; use < 3 * layers; use++)
        count += fb_note_use(clock, &last_uses[use % layers], bytes, ROOM);
    return count;
}

int main(void) {
    const int64_t starts[] = {0, ROOM / 2, INT64_MAX - ROOM / 2};
    for (size_t i = 0; i < sizeof starts / sizeof *starts; i++) {
        fb_atomic clock = starts[i];
        CHECK(cached_uses(&clock, 4, ROOM / 4) == 8); /* all but the first round */
        CHECK(cached_uses(&clock, 4, ROOM / 4 + 1) == 0);
        CHECK(cached_uses(&clock, 1, 50 * ROOM) == 2); /* the drivers check for themselves whether it fits */
        CHECK(cached_uses(&clock, 2, 50 * ROOM) == 0);
    }

    fb_atomic clock = 0, small = 0, large = 0;
    for (int round = 0; round < 3; round++) {
        CHECK(!fb_note_use(&clock, &small, 1, ROOM));
        CHECK(!fb_note_use(&clock, &large, ROOM, ROOM));
    }
    puts("matrices count as cached when they should");
    return 0;
}
