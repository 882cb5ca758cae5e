"""The kinds of array and dtype that the functions take."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from optional import require
from reference import FP8, STORAGE, dtype_of, small_integers, wide


def byte_swapped(x):
    return x.view(f"u{x.itemsize}").byteswap().view(x.dtype.newbyteorder())


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


LAYOUTS = {
    "transposed": lambda x: x.copy("F"),
    "sliced": lambda x: np.repeat(np.repeat(x, 2, axis=0), 3, axis=1)[::2, ::3],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned and read-only": unaligned,
    "byte-swapped": byte_swapped,
    "transposed and byte-swapped": lambda x: byte_swapped(x.copy("F")),
    "list": lambda x: wide(x).tolist(),
}


def check_everywhere(x, values):
    """Uses `x`, 2-D, in each place that takes an array."""
    square = np.triu(np.ones((values.shape[1],) * 2))
    assert_array_equal(fb.packed_gemm(x, fb.pack(square), bias=x[1]), values @ square + values[1])
    assert_array_equal(fb.pack(x).unpack(), values)
    assert_array_equal(fb.cast(x, "float16"), values)
    assert_array_equal(
        fb.quantize(x, FP8[0])[1][0], np.abs(values).max(axis=0).astype(np.float32) / np.float32(448)
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", [*STORAGE, "float64", "int8", "int32", "int64"])
def test_any_layout_of_any_type(isa, rng, name, layout):
    x = small_integers(rng, (137, 70), name)
    check_everywhere(LAYOUTS[layout](x), wide(x))


def test_broadcast_and_memory_mapped_arrays(tmp_path):
    values = np.broadcast_to(np.arange(1.0, 21), (30, 20))
    check_everywhere(values, values)
    check_everywhere(values.T, values.T)
    np.save(tmp_path / "x.npy", values)
    check_everywhere(np.load(tmp_path / "x.npy", mmap_mode="r"), values)


@pytest.mark.parametrize("name", [*STORAGE[:-1], "float64", "int64"])
def test_torch_tensors_and_dtypes(rng, name):
    torch = require("torch")
    values = small_integers(rng, (20, 30))
    tensor = torch.from_numpy(values).to(getattr(torch, name))
    check_everywhere(tensor, values)
    check_everywhere(tensor.T, values.T)
    if name in STORAGE:
        check_everywhere(torch.nn.Parameter(tensor), values)
        assert fb.pack(values, tensor.dtype).dtype == dtype_of(name)
        assert_array_equal(tensor @ fb.pack(values.T), values @ values.T)


def test_torch_tensors_that_cannot_be_read():
    torch = require("torch")
    for tensor in (
        torch.ones(2, 2, device="meta"),
        torch.ones(2, 2, dtype=torch.complex64),
        torch.eye(2).to_sparse(),
    ):
        with pytest.raises(TypeError, match=r"^b is"):
            fb.pack(tensor)


@pytest.mark.parametrize("name", STORAGE)
def test_jax_arrays_and_dtypes(rng, name):
    jnp = require("jax.numpy")
    values = small_integers(rng, (20, 30))
    array = jnp.asarray(values.astype(dtype_of(name)))
    check_everywhere(array, values)
    assert fb.pack(array).dtype == fb.pack(values, getattr(jnp, name)).dtype == dtype_of(name)
    assert_array_equal(array @ fb.pack(values.T), values @ values.T)


@pytest.mark.parametrize("name", STORAGE)
def test_numpy_ways_to_name_a_type(name):
    for dtype in (name, dtype_of(name), dtype_of(name).type):
        assert fb.cast([1], dtype).dtype == dtype_of(name)


def test_importing_loads_neither_torch_nor_jax():
    script = "import sys, fbgemm_py; print({'torch', 'jax'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
