"""How many CPUs this process may use."""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from . import _kernels

# For each cgroup file system, the files that together hold a quota and its period.
_QUOTA_FILES = {"cgroup2": ("cpu.max",), "cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}


def _lines(file: Path) -> list[str]:
    """Split as bytes: as text, some characters that a path may hold would end a line too."""
    return [os.fsdecode(line) for line in file.read_bytes().split(b"\n") if line]


def _unescape(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def _cgroup_folders(proc: Path) -> Iterator[tuple[str, Path]]:
    """The file system and folder of our CPU cgroups and of their ancestors, whose limits apply too."""
    own_groups = {}
    for line in _lines(proc / "cgroup"):
        _, controllers, group = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            own_groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(group)

    for line in _lines(proc / "mountinfo"):
        mount, _, source = line.partition(" - ")
        system = source.partition(" ")[0]
        if system not in own_groups:
            continue
        root, mount_point = map(_unescape, mount.split(" ")[3:5])
        own = own_groups[system]
        if own.is_relative_to(root) and ".." not in own.parts:
            below = own.relative_to(root)
            yield from ((system, Path(mount_point, part)) for part in (below, *below.parents))


def cgroup_cpu_limit(proc: Path = Path("/proc/self")) -> int | None:
    """The tightest CPU quota, rounded up; None where there is none, or none that can be read."""
    limits = []
    with contextlib.suppress(OSError, ValueError):
        for system, folder in _cgroup_folders(proc):
            with contextlib.suppress(
                OSError, ValueError
            ):  # "max" in version 2 means no limit, as -1 does in 1
                text = " ".join((folder / name).read_text() for name in _QUOTA_FILES[system])
                quota, period = map(int, text.split())
                if quota > 0 and period > 0:
                    limits.append(math.ceil(quota / period))
    return min(limits, default=None)


def usable_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        allowed = len(os.sched_getaffinity(0))
    else:
        allowed = _kernels.windows_cpu_count() or os.cpu_count() or 1
    return min(allowed, cgroup_cpu_limit() or allowed)
