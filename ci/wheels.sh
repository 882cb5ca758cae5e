#!/usr/bin/env bash
# Builds the sdist and a manylinux wheel from it, and uses them as a user would, away from the checkout.
source "$(dirname "$0")/common.sh"
use_environment packaging

# install_and_run FOLDER PIP_ARGUMENT...: the main job in a new environment.
install_and_run() {
    python -m venv --without-pip "$1"
    python -m pip --python "$1" install -qq "${@:2}"
    "$1/bin/fbgemm-py" bench --shape 4x512x512
}

# The lower bounds of pyproject.toml, as exact versions.
oldest_dependencies() {
    python -c '
import sys, tomllib
for dependency in tomllib.load(sys.stdin.buffer)["project"]["dependencies"]:
    print(dependency.replace(">=", "=="))' <"$ROOT/pyproject.toml"
}

enter_scratch wheels
copy_sources source
# This builds the wheel from the sdist, in an environment that has only the declared build requirements.
python -m build --outdir dist source >build.log 2>&1 || fail "$(cat build.log)"
auditwheel repair --strip --wheel-dir wheelhouse dist/*.whl 2>audit.log || fail "$(cat audit.log)"
wheel=$(echo wheelhouse/*.whl)
"$ROOT/ci/shrink_wheels.sh" "$wheel"
abi3audit --strict "$wheel"
python "$ROOT/ci/check_wheel.py" "$wheel"

echo "-- from a git URL (the last commit)"
install_and_run from-git "git+file://$ROOT"

mapfile -t oldest < <(oldest_dependencies)
echo "-- from the wheel, with ${oldest[*]}"
install_and_run from-wheel "${wheel}[test]" "${oldest[@]}"
tar -xzf dist/*.tar.gz
# Dependencies have no bearing on the kernel sets, so one is enough, nor on the edges of their tiles.
left_out="generic or avx512 or amx or test_tile_edges or test_few_columns or test_narrow_matrices"
PATH=$PWD/from-wheel/bin:$PATH from-wheel/bin/python "${PYTEST[@]}" -k "not ($left_out)" fbgemm_py-*/tests
