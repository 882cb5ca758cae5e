"""Runs a test in an interpreter of its own, for those that change the process or could hang it."""

import contextlib
import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import fbgemm_py as fb

HANG_SECONDS = 300
_SKIP_STATUS = 77
_HERE = Path(__file__).resolve().parent
_SEARCH_PATH = [Path(fb.__file__).resolve().parents[1], _HERE, _HERE.parent]


@functools.cache
def _bytecode_folder():
    return tempfile.TemporaryDirectory(ignore_cleanup_errors=True)


def _run(code, variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("FBGEMM_PY_", "OMP_"))}
    search_path = os.pathsep.join(map(str, [*_SEARCH_PATH, *filter(None, sys.path)]))
    # NumPy's BLAS would add threads and CPU time of its own to what the tests count.
    environment = inherited | {"PYTHONPATH": search_path, "OPENBLAS_NUM_THREADS": "1"} | variables
    if environment.pop(
        "PYTHONDONTWRITEBYTECODE", None
    ):  # else each child might compile NumPy and pytest anew
        environment["PYTHONPYCACHEPREFIX"] = _bytecode_folder().name
    return subprocess.run(
        [sys.executable, "-P", "-X", "faulthandler", "-c", code],
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=HANG_SECONDS,
    )


@functools.cache
def _can_start_python():
    try:
        return _run("pass", {}).returncode == 0
    except OSError:
        return False


def run_python(code, **variables):
    if not _can_start_python():
        pytest.skip("this interpreter cannot start another")
    return _run(code, variables)


def run_body(test, arguments):
    try:
        test.__wrapped__(**arguments)
    except pytest.skip.Exception as skipped:
        print(skipped)
        sys.exit(_SKIP_STATUS)


def in_child_process(test):
    """The test's arguments must be literals. The child must exit cleanly, with nothing on stderr."""

    @functools.wraps(test)
    def start_child(**arguments):
        module = test.__module__
        child = run_python(
            f"import child_process, {module}; child_process.run_body({module}.{test.__name__}, {arguments!r})"
        )
        if child.returncode == _SKIP_STATUS:
            pytest.skip(child.stdout)
        assert child.returncode == 0, child.stderr
        assert "Traceback" not in child.stderr

    return start_child


def process_status(field):
    """A number from Linux's account of this process. Sizes are in bytes."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/status").read_text().splitlines():
            name, _, value = line.partition(":")
            if name == field:
                return int(value.split()[0]) * (1024 if value.endswith("kB") else 1)
    pytest.skip(f"the system does not report {field}")


@contextlib.contextmanager
def memory_cap(spare_bytes):
    """Lets the address space grow by no more than `spare_bytes`."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (process_status("VmSize") + spare_bytes, before[1]))
    try:
        with contextlib.suppress(MemoryError):
            np.empty(spare_bytes + (256 << 20), np.uint8)
            pytest.skip("the system ignores a limit on the address space")
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
