# Instrumented builds of the core, for the trust_*.sh scripts. They work on a copy of the checkout in a
# temporary folder, which is the current one after this file is sourced.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

PYTHON=$(command -v "${PYTHON:-python3}")
[[ $PYTHON = /* ]] || PYTHON=$PWD/$PYTHON
COPY=$(mktemp -d)
trap 'rm -rf "$COPY"' EXIT
copy_sources "$COPY"
cd "$COPY"
unset PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX=$COPY/bytecode

C_FLAGS=(-std=gnu11 -O1 -fPIC -pthread -ffp-contract=off -Iinclude)
LINK_FLAGS=()

# Kernel sets take most of a build's time, so those that will not run are left as bare names.
for file in csrc/isa_*.c; do
    name=${file#csrc/isa_}
    echo "__attribute__((weak)) const fb_kernel_set fb_set_${name%.c} = {.name = \"${name%.c}\"};"
done | cat <(echo '#include "kernel_set.h"') - >csrc/absent_sets.c

portable_sources() { printf '%s\n' csrc/*.c | grep -v '^csrc/isa_'; }

runnable_sets() {
    gcc "${C_FLAGS[@]}" -O0 tests/native/list_kernel_sets.c $(portable_sources) -lm -o list_kernel_sets
    ./list_kernel_sets
}

# compile_core FOLDER "SET..." COMPILER [FLAG]...
compile_core() {
    local folder=$1 sets=$2 compiler=$3 file name
    shift 3
    mkdir "$folder"
    for file in $(portable_sources); do
        "$compiler" "${C_FLAGS[@]}" "$@" -c "$file" -o "$folder/$(basename "$file" .c).o"
    done
    for name in $sets; do
        local target=()
        case $name in generic | neon) ;; *) target=(-march=native) ;; esac
        "$compiler" "${C_FLAGS[@]}" "${target[@]}" "$@" -c "csrc/isa_$name.c" -o "$folder/isa_$name.o"
    done
}

# build_extension COMPILER [FLAG]... builds the copy's extension, with `generic` and one more set: the one
# that FBGEMM_CI_SET names, or else the narrowest, which compiles quickest.
build_extension() {
    local compiler=$1 runnable sets name
    shift
    runnable=$(runnable_sets)
    sets=$(printf '%s\n' "${FBGEMM_CI_SET:-$(tail -n 2 <<<"$runnable" | head -n 1)}" generic | uniq)
    # These borrow kernels.
    [[ $sets != amx_* ]] || sets+=$'\navx512_bf16'
    [[ $sets != *avx512_bf16* ]] || sets+=$'\navx512_vbmi'
    [[ $sets != *avx512_* ]] || sets+=$'\navx512'
    for name in $runnable; do
        grep -qx "$name" <<<"$sets" || sed -i "/{&fb_set_$name,/d" csrc/dispatch.c
    done
    compile_core objects "$sets" "$compiler" "$@"
    "$PYTHON" -m cython fbgemm_py/_kernels.pyx -o kernels.c
    "$compiler" "${C_FLAGS[@]}" -O0 "$@" -shared "${LINK_FLAGS[@]}" kernels.c objects/*.o -lm \
        -o fbgemm_py/_kernels.abi3.so \
        -DPy_LIMITED_API=0x030B0000 -DNPY_NO_DEPRECATED_API=NPY_1_7_API_VERSION \
        -DNPY_TARGET_VERSION=NPY_1_25_API_VERSION \
        -I"$("$PYTHON" -c 'import sysconfig; print(sysconfig.get_path("include"))')" \
        -I"$("$PYTHON" -c 'import numpy; print(numpy.get_include())')"
    export PYTHONPATH=$COPY
}
