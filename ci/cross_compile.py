"""Compiles the C core, with setup.py's flags, for the platforms that cannot be run from Linux."""

import subprocess
import sys
from pathlib import Path

import ziglang

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from setup import core_flags  # noqa: E402

# Zig's package is only the source of Apple's headers. Its compiler would ignore -Xarch.
MACOS_HEADERS = Path(ziglang.__file__).parent / "lib/libc/include/any-darwin-any"
# Nothing is run, so one copy of the tile is enough. inner_loops.py compiles them all.
CLANG = [
    "clang-19",
    "-c",
    "-o",
    "core.o",
    "-Dalways_inline=unused",
    "-nostdlibinc",
    "-isystem",
    MACOS_HEADERS,
]
CLANG_CL = ["clang-cl-19", "/c", "/Focore.obj", "/D__forceinline=inline", "-Wno-unused-command-line-argument"]
TARGETS = {
    "macosx-11.0-arm64": ("unix", [*CLANG, "--target=arm64-apple-macos11"]),
    "macosx-11.0-x86_64": ("unix", [*CLANG, "--target=x86_64-apple-macos11"]),
    "win-arm64": ("msvc", [*CLANG_CL, "--target=aarch64-pc-windows-msvc"]),
}


def main():
    sources = sorted(ROOT.glob("csrc/*.c"))
    for platform, (family, compiler) in TARGETS.items():
        for source in sources:
            flags = core_flags(str(source), family, platform)
            subprocess.run([*compiler, *flags, f"-I{ROOT}/include", "--", source], check=True)
        print(f"{platform}: compiled {len(sources)} files; nothing was run")


if __name__ == "__main__":
    main()
