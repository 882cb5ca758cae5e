#!/usr/bin/env bash
# Checks the GitHub workflows, the scripts that they call, and which wheels they would build.
source "$(dirname "$0")/common.sh"
use_environment packaging
[ -x "$WORK/actionlint/bin/actionlint" ] || conda_environment "$WORK/actionlint" actionlint shellcheck
PATH=$WORK/actionlint/bin:$PATH
cd "$ROOT"

actionlint .github/workflows/*.yml
# It cannot tell that a sourced file makes a failing `cd` fatal, nor that no file name here has spaces.
shellcheck --shell=bash --severity=warning --exclude=SC2164,SC2046 .ci/run ci/*.sh ci/simde/cc

wheels=$(
    cibuildwheel --print-build-identifiers --platform linux --archs x86_64,aarch64
    cibuildwheel --print-build-identifiers --platform macos --archs x86_64,arm64
    cibuildwheel --print-build-identifiers --platform windows --archs AMD64,ARM64
)
echo "$wheels"
diff <(sort <<<"$wheels") \
    <(printf 'cp311-%s\n' {many,musl}linux_{x86_64,aarch64} macosx_{x86_64,arm64} win_{amd64,arm64} | sort)
