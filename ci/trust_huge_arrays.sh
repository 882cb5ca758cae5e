#!/usr/bin/env bash
# Operands of more than 2^31 elements.
source "$(dirname "$0")/native_build.sh"

build_extension clang-19 -O2
FBGEMM_TESTS_HUGE=1 "$PYTHON" -m pytest -q tests/robustness/test_huge_arrays.py "$@"
