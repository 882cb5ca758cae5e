#!/usr/bin/env bash
# Operands of more than 2^31 elements.
source "$(dirname "$0")/common.sh"
use_environment build

enter_scratch huge_arrays
copy_sources source
build_wheel source
python -m zipfile -e dist/*.whl installed
# The drivers work out the addresses, so one vector set is enough.
FBGEMM_TESTS_HUGE=1 PYTHONPATH=$PWD/installed python "${PYTEST[@]}" -k "not avx512 and not amx" \
    "$ROOT/tests/robustness/test_huge_arrays.py" "$@"
