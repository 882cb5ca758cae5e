"""Fails if the checkout holds assembly, in a file of its own or inline."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ASSEMBLY_SUFFIXES = {".s", ".sx", ".asm", ".nasm", ".masm"}
SOURCE_SUFFIXES = {".c", ".h", ".cc", ".cpp", ".hpp", ".inc", ".pyx", ".pxd", ".pxi"}
INLINE_ASSEMBLY = re.compile(r"\b(_{0,2}asm_{0,2}|_{1,2}emit)\b")


def findings(name):
    suffix = Path(name).suffix.lower()
    if suffix in ASSEMBLY_SUFFIXES:
        yield f"{name}: an assembly file"
    elif suffix in SOURCE_SUFFIXES:
        for number, line in enumerate((ROOT / name).read_text(encoding="utf-8").splitlines(), 1):
            if INLINE_ASSEMBLY.search(line):
                yield f"{name}:{number}: inline assembly"


def main():
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(listing, cwd=ROOT, text=True).splitlines()
    found = [finding for name in names for finding in findings(name)]
    if found:
        sys.exit("\n".join(found))
    print(f"no assembly in {len(names)} files")


if __name__ == "__main__":
    main()
