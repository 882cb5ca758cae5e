#!/usr/bin/env bash
# Inspects the kernels' inner loops as GCC and clang compile them. Arguments go to inner_loops.py.
# arm.sh and windows.sh do the same for their own builds.
source "$(dirname "$0")/common.sh"
only_on_x86 "reading the x86 and Arm inner loops"
need_packages clang-19 llvm-19 gcc-aarch64-linux-gnu libc6-dev-arm64-cross
use_environment build

enter_scratch inner_loops
copy_sources source
build_wheel source
echo "-- GCC"
python "$ROOT/ci/inner_loops.py" x86_64 source/build "$@"
echo "-- clang"
python "$ROOT/ci/inner_loops.py" x86_64 "$@"
python "$ROOT/ci/inner_loops.py" aarch64 "$@"
