# Sourced by the scripts in this folder. Each of them runs alone, and installs what it needs.
set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Environments and builds stay outside the checkout, where its unbuilt package cannot shadow them.
WORK=${FBGEMM_CI_WORK:-${XDG_CACHE_HOME:-$HOME/.cache}/fbgemm-py-ci}
mkdir -p "$WORK"
export FBGEMM_WERROR=1
# With another step running, the spinning threads of NumPy's BLAS make reference products crawl.
export OPENBLAS_NUM_THREADS=1
# Packages are installed without bytecode, so that only what is imported gets compiled, and only once.
export PIP_COMPILE=0
unset PYTHONDONTWRITEBYTECODE
# Shared between steps, since Hypothesis takes seconds to make its tables of Unicode.
export HYPOTHESIS_STORAGE_DIRECTORY=$WORK/hypothesis

fail() {
    echo "error: $*" >&2
    exit 1
}

# with_lock NAME COMMAND...: steps run side by side only on Linux, which has flock.
with_lock() (
    exec 9>"$WORK/$1.lock"
    if command -v flock >/dev/null; then flock 9; fi
    "${@:2}"
)

apt_install() {
    local as_root=(env DEBIAN_FRONTEND=noninteractive)
    [ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -qq --no-install-recommends "$@" >/dev/null
}

need_packages() {
    local package missing=()
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) == *"ok installed" ]] || missing+=("$package")
    done
    if [ ${#missing[@]} -gt 0 ]; then with_lock apt apt_install "${missing[@]}"; fi
}

# scripts_of ENVIRONMENT: prints the folder that holds its programs.
scripts_of() {
    if [ -d "$1/Scripts" ]; then echo "$1/Scripts"; else echo "$1/bin"; fi
}

create_environment() {
    local folder=$WORK/$1 stamp
    stamp=$folder/installed-$(cat "$ROOT"/ci/requirements/*.txt | git hash-object --stdin)
    if [ -e "$stamp" ]; then return; fi
    python3 -m venv "$folder"
    "$(scripts_of "$folder")/python" -m pip install -qq -r "$ROOT/ci/requirements/$1.txt"
    touch "$stamp"
}

# use_environment NAME: puts the packages of requirements/NAME.txt first on PATH.
use_environment() {
    with_lock "$1" create_environment "$1"
    PATH=$(scripts_of "$WORK/$1"):$PATH
}

# install_for_platform FOLDER ARGUMENT...: wheels for another system's Python.
install_for_platform() {
    python -m pip install -qq --python-version 3.11 --only-binary :all: --target "$@"
}

# build_wheel SOURCES: into ./dist, with the current environment's build tools.
build_wheel() {
    python -m build --wheel --no-isolation --outdir dist "$1" >build.log 2>&1 || fail "$(cat build.log)"
}

# conda_environment FOLDER ARGUMENT...
conda_environment() {
    command -v micromamba >/dev/null || fail "this step needs micromamba on PATH"
    MAMBA_ROOT_PREFIX=$WORK/mamba with_lock mamba \
        micromamba create -q -y -p "$1" --override-channels -c conda-forge "${@:2}"
}

# Lets clang compile for Windows, with Wine's headers in place of Microsoft's.
use_windows_headers() {
    need_packages clang-19 clang-tools-19 libwine-dev
    export EXTERNAL_INCLUDE="$ROOT/ci/windows/include;/usr/include/wine/wine/msvcrt;/usr/include/wine/wine/windows"
}

# enter_scratch NAME: changes to an empty folder of that name.
enter_scratch() {
    rm -rf "$WORK/scratch/$1"
    mkdir -p "$WORK/scratch/$1"
    cd "$WORK/scratch/$1"
}

# copy_sources FOLDER: the checkout without its build products, so that builds cannot disturb each other.
copy_sources() {
    mkdir -p "$1"
    git -C "$ROOT" ls-files -z --cached --others --exclude-standard |
        tar -C "$ROOT" --null -T - -cf - | tar -C "$1" -xf -
}

# For pytest's -k, where readme.sh's run of every kernel set is enough: the widest sets, and the bits of all.
widest_sets() {
    local others=generic
    if grep -qsw avx512vl /proc/cpuinfo; then others="generic or avx2"; fi
    if grep -qsw avx512_bf16 /proc/cpuinfo; then others+=" or avx512_vbmi"; fi # whose kernels it has too
    echo "not ($others) or recorded_bits"
}

only_on_x86() {
    if [ "$(uname -m)" != x86_64 ]; then
        echo "LEFT OUT: $1 needs an x86-64 host"
        exit 0
    fi
}

# shellcheck disable=SC2034
PYTEST=(-m pytest -p no:cacheprovider --durations=5 -o console_output_style=count)
