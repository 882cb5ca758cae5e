"""Promise 5: the floating-point mode is the caller's, before, during and after a call."""

import contextlib
import ctypes
import pickle
import platform
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from child_process import run_python
from reference import FP8, STORAGE, assert_same_bits, every_code, wide

# Whether sums round up, down or to zero, and whether subnormals are lost as results or as operands.
PROBE = "(one + tiny > one, -one - tiny < -one, one - tiny < one, least * one == 0, least + least == 0)"
OPERANDS = {"one": 1.0, "tiny": 2.0**-60, "least": 5e-324}
DEFAULT_MODE = (False,) * 5

# Where fenv_t keeps the control word, and its bits for flushing subnormals.
FLUSH_BITS = {
    ("linux", "x86_64"): (7, 0x8040),
    ("linux", "aarch64"): (0, 1 << 24),
    ("darwin", "x86_64"): (1, 0x8040),
    ("darwin", "arm64"): (2, 1 << 24),
}
FE_UPWARD = 0x200 if sys.platform == "win32" else 0x800 if platform.machine() == "x86_64" else 0x400000


def observed_mode():
    return eval(PROBE, dict(OPERANDS))


@contextlib.contextmanager
def float_mode(name):
    try:
        libm = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
        libm.fegetenv(saved := (ctypes.c_uint32 * 16)())
    except (OSError, AttributeError):
        pytest.skip("the C library's fenv functions are out of reach")
    try:
        if name == "round up":
            libm.fesetround(FE_UPWARD)
        elif name == "flush subnormals" and (sys.platform, platform.machine()) in FLUSH_BITS:
            word, flush = FLUSH_BITS[sys.platform, platform.machine()]
            changed = type(saved)(*saved)
            changed[word] |= flush
            libm.fesetenv(changed)
        if name != "default" and observed_mode() == DEFAULT_MODE:
            pytest.skip(f"cannot {name} here")
        yield
    finally:
        libm.fesetenv(saved)


def test_import_leaves_the_mode_alone():
    child = run_python(f"import fbgemm_py; globals().update({OPERANDS}); print({PROBE})")
    assert child.stdout.strip() == str(DEFAULT_MODE), child.stderr


@pytest.mark.parametrize("mode", ["default", "round up", "flush subnormals"])
def test_calls_leave_the_mode_alone(isa, rng, mode):
    a, b = rng.standard_normal((40, 256)), rng.standard_normal((256, 128))
    with float_mode(mode):
        before = observed_mode()
        for name in STORAGE:
            packed = pickle.loads(pickle.dumps(fb.pack(b, name)))
            fb.cast(packed.unpack(), name)
            fb.packed_gemm(a[0], packed, activation="gelu", out_dtype="float16")
            fb.packed_gemm(a, packed, precision="bfloat16", threads=3)
            assert observed_mode() == before


def test_workers_take_the_mode_of_each_caller(isa, rng):
    a = rng.standard_normal((200, 512), np.float32)
    packed = fb.pack(rng.standard_normal((512, 512), np.float32))
    nearest = fb.packed_gemm(a, packed, threads=4)
    with float_mode("round up"):
        alone, *shared = (fb.packed_gemm(a, packed, threads=threads) for threads in (1, 4, 4, 4))
    assert (alone != nearest).any()
    for result in shared:
        assert_same_bits(result, alone)
    assert_same_bits(fb.packed_gemm(a, packed, threads=4), nearest)


@pytest.mark.parametrize("name", [*FP8, "float16"])
def test_subnormal_codes_survive_a_host_that_flushes_subnormals(isa, name):
    codes = every_code(name)
    codes = codes[np.isfinite(wide(codes))][None]
    with float_mode("flush subnormals"):
        results = [np.ones((m, 1), np.float32) @ fb.pack(codes) for m in (1, 40)]
    for result in results:
        assert_array_equal(result[-1], wide(codes[0]))
