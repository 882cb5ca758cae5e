#!/usr/bin/env bash
# Cross-builds the wheel for Linux on Arm and runs the tests marked `emulated` under QEMU.
# Macs get clang's kernels, so it does so with clang as well as GCC.
source "$(dirname "$0")/common.sh"
only_on_x86 "emulating Arm (test.sh runs NEON natively here)"
need_packages qemu-user clang-19 gcc-aarch64-linux-gnu libc6-dev-arm64-cross libstdc++6-arm64-cross llvm-19
use_environment build

ARM_PYTHON=$WORK/arm-python
ARM_PACKAGES=$WORK/arm-packages

install_arm_python() {
    rm -rf "$ARM_PYTHON"
    conda_environment "$ARM_PYTHON" --platform linux-aarch64 python=3.11 >conda.log 2>&1 || fail "$(cat conda.log)"
    install_for_platform "$ARM_PACKAGES" --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
        numpy "ml_dtypes<0.7" pytest hypothesis safetensors
    # The emulator would take many times as long over this.
    python -m compileall -qq "$ARM_PACKAGES"/{numpy,_pytest,hypothesis} "$ARM_PYTHON"/lib/python3.11/*.py
}

arm_python() {
    PYTHONPATH=$PWD/installed:$ARM_PACKAGES \
        qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu neoverse-n1 "$ARM_PYTHON/bin/python3.11" "$@"
}

# test_build COMPILER PYTEST_ARGUMENT...
test_build() {
    rm -rf source dist installed
    copy_sources source
    CC=$1 LDSHARED="aarch64-linux-gnu-gcc -shared" _PYTHON_HOST_PLATFORM=linux-aarch64 \
        CFLAGS="-fwrapv -I$ARM_PYTHON/include/python3.11" build_wheel source
    python "$ROOT/ci/inner_loops.py" aarch64 source/build
    python -m zipfile -e dist/*_aarch64.whl installed

    arm_python "${PYTEST[@]}" -m emulated -k "not generic" "${@:2}" | tee pytest.log
    grep -q "^kernel sets: neon" pytest.log || fail "the NEON kernels did not run"
}

enter_scratch arm
[ -d "$ARM_PACKAGES" ] || install_arm_python

echo "-- GCC"
test_build aarch64-linux-gnu-gcc "$ROOT/tests" "$@"
echo "-- clang"
test_build "clang-19 --target=aarch64-linux-gnu" "$ROOT/tests" "$@"
