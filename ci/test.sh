#!/usr/bin/env bash
# Builds with warnings as errors and runs the whole suite, with every optional package present.
# Runs on Linux, macOS and Windows. Arguments go to pytest.
source "$(dirname "$0")/common.sh"

use_environment frameworks
enter_scratch test
copy_sources source
python -m pip install -qq --no-build-isolation --no-deps --force-reinstall ./source
FBGEMM_TESTS_REQUIRE_ALL=1 python "${PYTEST[@]}" -rfEs "$ROOT/tests" "$@"
