"""Fails unless each wheel is small, typed, for the stable ABI, and free of bundled libraries."""

import sys
import zipfile
from pathlib import Path

MOST_BYTES = 1_000_000


def problems(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
    if "-cp311-abi3-" not in wheel.name:
        yield "is not tagged cp311-abi3"
    if wheel.stat().st_size >= MOST_BYTES:
        yield f"has {wheel.stat().st_size:,} bytes"
    if "fbgemm_py/py.typed" not in names:
        yield "lacks py.typed"
    for name in names:
        folder = name.partition("/")[0]
        if folder != "fbgemm_py" and not folder.endswith(".dist-info"):
            yield f"holds {name}"


def main():
    for wheel in map(Path, sys.argv[1:]):
        if found := list(problems(wheel)):
            sys.exit(f"{wheel.name} {', and '.join(found)}")
        print(f"{wheel.name}: {wheel.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
