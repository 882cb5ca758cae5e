#!/usr/bin/env bash
# Tests the AVX-512 and AMX kernel sets that this CPU lacks, by building them on SIMDe. Arguments go to pytest.
source "$(dirname "$0")/common.sh"
only_on_x86 "emulating AVX-512"

lacks() { [ -n "${FORCE_SIMDE:-}" ] || ! grep -qw "$1" /proc/cpuinfo; }

if ! lacks amx_bf16; then
    echo "LEFT OUT: readme.sh runs the AVX-512 and AMX sets natively on this CPU"
    exit 0
fi

need_packages clang-19 libsimde-dev
use_environment build
enter_scratch avx512
copy_sources source
CC=$ROOT/ci/simde/cc build_wheel source
python -m zipfile -e dist/*.whl installed

# Without bfloat16 precision, amx_bf16 runs the kernels of avx512_vbmi.
sets="amx_bf16 and (bfloat16 or recorded_bits or test_the_error_is_within or test_a_rows_bits)"
if lacks avx512vl; then sets+=" or (avx512 and not avx512_vbmi)"; fi
# avx512_bf16 borrows avx512_vbmi's tiles, and has the rest of its source.
if lacks avx512_bf16 || lacks avx512vbmi; then sets+=" or (avx512_vbmi and recorded_bits) or avx512_bf16"; fi
# This build has the plain C that `generic` is on Arm, in place of SSE2.
sets+=" or (generic and (test_cast or test_codes or test_products or test_epilogue or test_packing.py"
sets+=" or test_narrow_matrices or test_integer_inputs))"
PYTHONPATH=$PWD/installed python "${PYTEST[@]}" -k "$sets" "$ROOT/tests" "$@" | tee pytest.log
grep -q "^kernel sets: amx_bf16, avx512_bf16, avx512_vbmi, avx512," pytest.log || fail "a set did not run"
