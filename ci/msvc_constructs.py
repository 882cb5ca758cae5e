"""Fails on C that clang-cl accepts and cl.exe does not, in the code that cl.exe would see."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# The macro that cl.exe defines for each architecture, and the flags that let clang parse all its intrinsics.
ARCHITECTURES = {
    "_M_X64": ["--target=x86_64-pc-windows-msvc", "-march=cooperlake", "-mavx512vbmi"],
    "_M_ARM64": ["--target=aarch64-pc-windows-msvc"],
}
UNKNOWN_WORDS = re.compile(
    r"\b(__builtin_\w+|__atomic_\w+|__sync_\w+|__attribute__|__extension__|__typeof__|__restrict__|__thread"
    r"|__u?int128\w*|_Float16|__fp16|__bf16|_Atomic|_Complex|aligned_alloc|posix_memalign|ssize_t"
    r"|pragma (GCC|clang|unroll|STDC))\b"
)
UNKNOWN_HEADERS = {"stdatomic.h", "threads.h", "cpuid.h", "x86intrin.h", "unistd.h", "pthread.h"}
GNU_EXTENSIONS_AS_ERRORS = ["-Werror=pedantic", "-Werror=gnu", "-Werror=pointer-arith", "-Werror=vla"]
# To cl.exe a vector is a structure, with no operators but assignment, no casts and no portable layout.
# clang-query has no matcher for vector types, so they are what remains.
VECTOR = """
    let vector expr(hasType(hasCanonicalType(type(unless(anyOf(
        builtinType(), pointerType(), recordType(), enumType(), arrayType(), functionType()))))))
"""
VECTOR_MISUSE = """
    match expr(unless(isExpansionInSystemHeader()), anyOf(
        binaryOperator(unless(hasAnyOperatorName("=", ",")), hasEitherOperand(vector)),
        unaryOperator(unless(hasOperatorName("&")), hasUnaryOperand(vector)),
        arraySubscriptExpr(hasBase(vector)),
        cStyleCastExpr(unless(hasDestinationType(voidType())), anyOf(vector, hasSourceExpression(vector))),
        initListExpr(vector)))
"""

# Each must be reported, or the check has stopped working.
PLANTED = [
    "v = v + v;",
    "v *= v;",
    "v = -v;",
    "n = (int)v[0];",
    "(void)(__m128i)v;",
    "n = __builtin_ctz(n);",
    "__int128 wide;",
    "int unused __attribute__((unused));",
    "int sized[n];",
    "n = ({ 1; });",
    "(void)((void *)&n + 1);",
    "#include <stdatomic.h>",
]


def run(command):
    return subprocess.run(command, capture_output=True, text=True)


def unknown_words(source, architecture, stubs):
    """Preprocesses as cl.exe would, with empty system headers, so that only our own text remains."""
    macros = ["-undef", "-D_MSC_VER=1930", "-D_WIN32", f"-D{architecture}"]
    result = run(["clang-19", "-E", "-nostdinc", *macros, f"-I{stubs}", f"-I{ROOT}/include", source])
    if result.returncode:
        yield result.stderr
    file, number = source, 0
    for line in result.stdout.splitlines():
        if marker := re.match(r'# (\d+) "(.*)"', line):
            file, number = marker[2], int(marker[1])
            continue
        if word := UNKNOWN_WORDS.search(line):
            yield f"{file}:{number}: cl.exe has no {word[0]}"
        number += 1


def misuse(source, architecture):
    flags = [
        *ARCHITECTURES[architecture],
        "-std=c11",
        "-fno-caret-diagnostics",
        "-flax-vector-conversions=none",
    ]
    flags += [*GNU_EXTENSIONS_AS_ERRORS, "-Wno-language-extension-token", f"-I{ROOT}/include"]
    queries = [f"-c={' '.join(query.split())}" for query in ("set output dump", VECTOR, VECTOR_MISUSE)]
    result = run(["clang-query-19", *queries, source, "--", *flags])
    if result.returncode or "error:" in result.stderr:
        yield result.stderr or result.stdout
    # A dump says where the text is spelled, which for an intrinsic that is a macro is clang's own header.
    for kind, file, line in re.findall(r'^Binding for "root":\n(\w+) \w+ <(.*?):(\d+)', result.stdout, re.M):
        if "/lib/clang/" not in file:
            yield f"{file}:{line}: cl.exe has no {kind} on vectors"


def findings(source, architecture, stubs):
    return {*unknown_words(source, architecture, stubs), *misuse(source, architecture)}


def write_header_stubs(folder):
    for path in [*ROOT.glob("csrc/*.c"), *ROOT.glob("include/**/*.h")]:
        for name in set(re.findall(r"#include <(.+)>", path.read_text())) - UNKNOWN_HEADERS:
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).touch()


def check_the_check(stubs):
    sample = stubs / "sample.c"
    (stubs / "emmintrin.h").touch()
    for statement in ["v = _mm_shuffle_ps(v, v, 1);", *PLANTED]:
        sample.write_text(f"#include <emmintrin.h>\nvoid f(__m128 v, int n) {{\n{statement}\n}}\n")
        found = findings(sample, "_M_X64", stubs)
        if bool(found) != (statement in PLANTED):
            sys.exit(f"this check misjudges `{statement}`: {found}")


def main():
    sources = sorted(ROOT.glob("csrc/*.c"))
    with tempfile.TemporaryDirectory() as folder:
        stubs = Path(folder)
        write_header_stubs(stubs)
        check_the_check(stubs)
        found = set().union(*(findings(source, name, stubs) for source in sources for name in ARCHITECTURES))
    if found:
        sys.exit("\n".join(sorted(found)))
    print(f"nothing that cl.exe is known to reject in {len(sources)} files, for x86-64 and Arm")


if __name__ == "__main__":
    main()
