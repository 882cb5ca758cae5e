/* Finite floats over their scales to fp8 codes. */

FB_INLINE vec quotient(const float *floats, const float *divisors) {
    return vec_div(vec_load(floats), vec_load(divisors));
}

FB_INLINE void quantize_as(code_kind kind, code_limits limits, const float *floats, fb_lookahead next,
                           const float *divisors, int step, int count, uint8_t *target) {
    for (; count >= 32; count -= 32, floats += 32, divisors += 2 * step, target += 32) {
        prefetch(next.address);
        prefetch(next.address + (uintptr_t)next.step);
        next.address += (uintptr_t)(2 * next.step);
        store_fp8(kind, &limits, quotient(floats, divisors), quotient(floats + 16, divisors + step), false,
                  false, target);
    }
    if (count)
        vec_store_u8(target, floats_to_codes(kind, false, &limits, quotient(floats, divisors)));
}

static void quantize(fb_type type, const float *floats, fb_lookahead next, const float *divisors, int step,
                     int count, uint8_t *target) {
    if (kind_of(type) == AS_E4M3)
        quantize_as(AS_E4M3, limits_of(type, true), floats, next, divisors, step, count, target);
    else
        quantize_as(AS_E5M2, limits_of(type, true), floats, next, divisors, step, count, target);
}

FB_INLINE void quantize_rows_as(code_kind kind, code_limits limits, fb_quantizing job, int rows, int panels) {
    for (ptrdiff_t panel = 0; panel < panels; panel++) {
        const float *floats = job.floats.data + panel * FB_PANEL,
                    *divisors = job.divisors.data + panel * FB_PANEL;
        uint8_t *target = job.target + panel * job.panel_stride;
        for (ptrdiff_t row = 0; row < rows; row += 2) {
            const float *even = floats + row * job.floats.stride, *odd = even + job.floats.stride;
            prefetch((uintptr_t)even + job.ahead);
            prefetch((uintptr_t)odd + job.ahead);
            store_fp8(kind, &limits, quotient(even, divisors + row * job.divisors.stride),
                      quotient(odd, divisors + (row + 1) * job.divisors.stride), true, job.streams,
                      target + row * FB_PANEL);
        }
    }
}

static void quantize_rows(const fb_quantizing *job, int rows, int panels) {
    if (kind_of(job->type) == AS_E4M3)
        quantize_rows_as(AS_E4M3, limits_of(job->type, true), *job, rows, panels);
    else
        quantize_rows_as(AS_E5M2, limits_of(job->type, true), *job, rows, panels);
}

static void end_streaming(void) { fence_streams(); }
