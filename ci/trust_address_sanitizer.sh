#!/usr/bin/env bash
# The suite under AddressSanitizer and UBSan. Arguments go to pytest.
source "$(dirname "$0")/native_build.sh"

cp tests/native/exact_regions.c csrc/
# shellcheck disable=SC2034 # build_extension reads it
LINK_FLAGS=(-shared-libasan "-Wl,--wrap=fb_region_allocate")
# Instrumenting every inlined copy of the tile would take twenty times as long. With clang's usual limit,
# the tests would spend their time on copying vectors between small functions.
inlining=(-Dalways_inline=unused -mllvm -inlinehint-threshold=1200 -Wno-unused-command-line-argument)
build_extension clang-19 "${inlining[@]}" -gline-tables-only -fsanitize=address,undefined -fno-sanitize-recover=all

# The sanitizer itself aborts when it cannot map memory for a thread.
left_out=test_threads_that_cannot_be_created
options=(
    detect_leaks=0              # Python keeps memory until it exits; trust_allocation_failures.sh finds leaks
    allocator_may_return_null=1 # for the tests of MemoryError
    quarantine_size_mb=8        # for the tests that measure the process's memory
    malloc_fill_byte=255        # new scratch is all NaN, so a result shows what was read before it was written
    max_malloc_fill_size=2000000
    malloc_context_size=4
)
ASAN_OPTIONS=${options[*]} UBSAN_OPTIONS=print_stacktrace=1 \
    LD_PRELOAD=$(clang-19 -print-file-name="libclang_rt.asan-$(uname -m).so") \
    "$PYTHON" -m pytest -q --capture=sys -m "not models" -k "not $left_out and not generic" "$@"
