#!/usr/bin/env python3
"""Runs a cl.exe or link.exe command from inside Wine with clang-cl or lld-link, against Wine's SDK."""

import os
import re
import subprocess
import sys
from pathlib import Path

LIBRARIES = Path("/usr/lib/x86_64-linux-gnu/wine/x86_64-windows")
FOLDER = Path(os.environ["STAND_IN_FOLDER"])

EXTRA_FLAGS = {
    # Under _MSC_VER, Cython does not mark what it leaves unused.
    "_kernels.c": ["-Wno-unused"],
    # cl.exe takes any intrinsic in any file; clang must be told.
    "isa_avx512_vbmi.c": ["-mavx512vbmi"],
    "isa_avx512_bf16.c": ["-mavx512vbmi", "-mavx512bf16"],
}


def linux_paths(argument):
    drives = {"c": os.environ["WINEPREFIX"] + "/drive_c/", "z": "/"}
    return re.sub(
        r"([cz]):/", lambda match: drives[match[1].lower()], argument.replace("\\", "/"), flags=re.I
    )


def compile_command(arguments):
    (source,) = [Path(argument[3:]) for argument in arguments if argument.startswith("/Tc")]
    return [
        "clang-cl-19",
        "--target=x86_64-pc-windows-msvc",
        "/GS-",  # stack cookies need Microsoft's start-up code
        *[argument for argument in arguments if not argument.startswith("/GL")],  # clang-cl has no such mode
        *EXTRA_FLAGS.get(source.name, []),
    ]


def link_command(arguments):
    return [
        "lld-link-19",
        *[argument for argument in arguments if not argument.startswith("/MANIFEST")],
        "/nodefaultlib",
        "/noentry",
        FOLDER / "fltused.obj",
        "python3.lib",
        *[LIBRARIES / f"lib{name}.a" for name in ("ucrtbase", "kernel32", "ntdll")],
    ]


def main():
    program, *arguments = map(linux_paths, sys.argv[1:])
    command = {"cl": compile_command, "link": link_command}[Path(program).stem.lower()](arguments)
    # Output does not find its way back into Wine.
    with open(FOLDER / "log", "a") as log:
        return subprocess.call(command, stdout=log, stderr=log)


if __name__ == "__main__":
    sys.exit(main())
