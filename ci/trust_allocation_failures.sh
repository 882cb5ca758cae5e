#!/usr/bin/env bash
# Every allocation of the core failing in turn, with AddressSanitizer checking for leaks.
source "$(dirname "$0")/native_build.sh"

flags=(-gline-tables-only -fsanitize=address)
compile_core objects generic clang-19 "${flags[@]}"

unwatched='realloc|aligned_alloc|posix_memalign|memalign|valloc|strdup|mremap'
if nm --undefined-only objects/*.o | grep -Ew "$unwatched"; then
    echo "tests/native/allocation_failures.c does not yet make the functions above fail" >&2
    exit 1
fi

clang-19 "${C_FLAGS[@]}" "${flags[@]}" tests/native/allocation_failures.c objects/*.o -lm -o allocation_failures \
    -Wl,--wrap=malloc,--wrap=calloc,--wrap=mmap,--wrap=munmap,--wrap=pthread_attr_init,--wrap=pthread_create
ASAN_OPTIONS=detect_leaks=1 ./allocation_failures
