#!/usr/bin/env bash
# Runs the core, as setup.py compiles it, on emulated x86 CPUs, and with the tunings of other CPUs on this one.
# QEMU faults on what a model lacks.
source "$(dirname "$0")/common.sh"
only_on_x86 "emulating older x86 CPUs"
need_packages qemu-user
use_environment build

enter_scratch old_cpus
copy_sources source
build_wheel source
gcc -O2 -Wall -Wextra -Werror -Isource/include "$ROOT/ci/old_cpus.c" source/build/temp.*/csrc/*.o \
    -pthread -lm -o check

# expect MODEL SETS DECODERS [DIGEST]
expect() {
    local result
    # QEMU warns of every feature of the model that it does not emulate.
    result=$(qemu-x86_64 -cpu "$1" ./check 2>qemu.log) || fail "$1: status $?. $(grep -v warning: qemu.log)"
    printf '%-16s %s\n' "$1" "$result"
    [[ $result == "$2 $3 ${4:-}"* ]] || fail "$1: expected ${*:2}"
}

expect Nehalem generic no-shifts        # no AVX
expect SandyBridge generic no-shifts    # AVX without AVX2
expect Haswell,-fma generic no-shifts   # AVX2 without FMA
expect Haswell,-xsave generic no-shifts # AVX2 that the system has not enabled

# The avx2 set decodes fp8 in one way on Zen and in another elsewhere, and both must give this host's bits.
read -r sets _ digest < <(./check "$(getconf LEVEL2_CACHE_SIZE)")
echo "this host        $sets $digest"
expect Haswell avx2,generic no-shifts "$digest"
expect EPYC-Rome avx2,generic shifts "$digest"

gcc -O2 -Wall -Wextra -Werror -Isource/include "$ROOT/ci/other_tunings.c" source/build/temp.*/csrc/*.o \
    -pthread -lm -o other_tunings
./other_tunings 8000
