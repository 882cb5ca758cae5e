#include "shares.h"

static int share_count(const fb_split *split) { return (int)fb_min(split->threads, FB_MOST_SHARES); }

void fb_deal_shares(const fb_split *split, fb_share *shares) {
    const int count = share_count(split);
    const int64_t each = fb_div(split->units, count), spare = split->units - each * count;
    int64_t start = 0;
    for (int i = 0; i < count; i++) {
        const int64_t units = each + (i < spare);
        shares[i].left = units;
        shares[i].start = start;
        shares[i].end = start += units;
    }
}

/* Neighbours work towards each other, so whichever is done first goes straight on in the same rows. */
fb_claims fb_start_claims(const fb_split *split, fb_share *shares, int thread, bool is_reversed) {
    const int count = share_count(split), own = thread < count ? thread : thread % count;
    return (fb_claims){shares, split, count, own, .goes_forward = own % 2 == is_reversed};
}

/* Tasks shrink as a share runs out: large ones load `a` less often, and small ones let all finish together.
 */
static int64_t units_to_take(const fb_split *split, int64_t left, int64_t edge, bool goes_forward) {
    const int64_t wanted =
        split->threads == 1 ? left : fb_round_up(fb_max((left + 1) / 2, split->least_units), split->whole);
    const int64_t to_next_block = fb_round_up(edge + goes_forward, split->across) - edge;
    const int64_t in_block = goes_forward ? to_next_block : split->across - to_next_block;
    return fb_min(fb_min(wanted, split->most_units), fb_min(in_block, left));
}

/* Lowering `left` first keeps the two edges from crossing. */
static bool take_units(fb_claims *claims, fb_share *share, bool goes_forward) {
    fb_atomic *edge = goes_forward ? &share->start : &share->end;
    for (int64_t left; (left = fb_atomic_peek(&share->left)) > 0;) {
        const int64_t units = units_to_take(claims->split, left, fb_atomic_peek(edge), goes_forward);
        if (!fb_atomic_replace(&share->left, left, left - units))
            continue;
        claims->next = goes_forward ? fb_atomic_add(edge, units) : fb_atomic_add(edge, -units) - units;
        claims->last_end = claims->next + units;
        return true;
    }
    return false;
}

/* Each thread visits the shares in an order of its own, and takes the end that the owner would reach last. */
static bool claim_units(fb_claims *claims) {
    for (; claims->turn < 2 * claims->count - 1; claims->turn++) {
        const int share = claims->own ^ claims->turn;
        const bool goes_forward = claims->goes_forward ^ (claims->turn > 0 && claims->turn % 2 == 0);
        if (share < claims->count && take_units(claims, claims->shares + share, goes_forward))
            return true;
    }
    return false;
}

bool fb_claim_task(fb_claims *claims, fb_task *task) {
    if (claims->next == claims->last_end && !claim_units(claims))
        return false;
    /* If another thread moved the edge meanwhile, the units may lie in two blocks of rows. */
    const int64_t end = fb_min(claims->last_end, fb_round_up(claims->next + 1, claims->split->across));
    *task = (fb_task){claims->next, end - claims->next};
    claims->next = end;
    return true;
}
