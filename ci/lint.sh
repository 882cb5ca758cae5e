#!/usr/bin/env bash
# Runs the linters that are named, or all of them.
source "$(dirname "$0")/common.sh"
cd "$ROOT"

files() { git ls-files --cached --others --exclude-standard "$@"; }

lint_ruff() { ruff check --no-cache . && ruff format --no-cache --check .; }
lint_clang_format() { files '*.c' '*.h' | xargs clang-format --dry-run --Werror; }
lint_cython() { files '*.pyx' '*.pxd' '*.pxi' | xargs cython-lint; }
lint_assembly() { python ci/no_assembly.py; }

# It reads the types of torch.
lint_mypy() {
    use_environment frameworks
    mypy --cache-dir "$WORK/mypy" --python-executable "$(command -v python)"
}

use_environment lint
[ $# -gt 0 ] || set -- ruff clang_format cython assembly mypy
failed=
for linter in "$@"; do
    echo "-- $linter"
    "lint_$linter" &
    wait $! || failed+=" $linter"
done
[ -z "$failed" ] || fail "these linters failed:$failed"
