#!/usr/bin/env bash
# Compiles for macOS and Windows on Arm, and looks for C that only cl.exe would reject.
source "$(dirname "$0")/common.sh"
use_windows_headers
use_environment packaging

enter_scratch cross_compile
export CCACHE_DISABLE=1 # no other step has these targets
python "$ROOT/ci/msvc_constructs.py"
python "$ROOT/ci/cross_compile.py"
