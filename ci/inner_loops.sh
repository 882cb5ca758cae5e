#!/usr/bin/env bash
# Inspects the kernels' inner loops as GCC, clang and clang-cl compile them. Arguments go to inner_loops.py.
source "$(dirname "$0")/common.sh"
only_on_x86 "reading the x86 and Arm inner loops"
need_packages llvm-19 gcc-aarch64-linux-gnu libc6-dev-arm64-cross
use_windows_headers
use_environment build

enter_scratch inner_loops
python "$ROOT/ci/inner_loops.py" "$@"
