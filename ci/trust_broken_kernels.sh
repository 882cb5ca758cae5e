#!/usr/bin/env bash
# Breaks the kernels on purpose, and checks that the suite notices each time.
source "$(dirname "$0")/native_build.sh"

"$PYTHON" ci/breakages.py plant
build_extension clang-19
"$PYTHON" ci/breakages.py check
