#!/usr/bin/env bash
# Tests the AVX-512 kernel sets on a CPU with only AVX2, by building them on SIMDe. Arguments go to pytest.
source "$(dirname "$0")/common.sh"
only_on_x86 "emulating AVX-512"

if grep -qw avx512_bf16 /proc/cpuinfo && grep -qw avx512vbmi /proc/cpuinfo && [ -z "${FORCE_SIMDE:-}" ]; then
    echo "LEFT OUT: test.sh runs avx512_bf16, avx512_vbmi and avx512 natively on this CPU"
    exit 0
fi

need_packages clang-19 libsimde-dev
use_environment build
enter_scratch avx512
copy_sources source
CC=$ROOT/ci/simde/cc build_wheel source
python -m zipfile -e dist/*.whl installed

sets=avx512
if grep -qw avx512vl /proc/cpuinfo && [ -z "${FORCE_SIMDE:-}" ]; then sets="avx512_vbmi or avx512_bf16"; fi
PYTHONPATH=$PWD/installed python "${PYTEST[@]}" -k "$sets" "$ROOT/tests" "$@" | tee pytest.log
grep -q "^kernel sets: avx512_bf16, avx512_vbmi, avx512," pytest.log || fail "an AVX-512 set did not run"
