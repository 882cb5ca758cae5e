"""`save` writes a standard file, atomically, which `load` gives back bit for bit."""

import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import fbgemm_py as fb

from checkpoint_files import read_file, read_parts, write_json, write_parts

FP8_TYPES = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e4m3b11fnuz"]
STORAGE_TYPES = ["float32", "float16", "bfloat16", *FP8_TYPES]
VERSION_1_FILE = Path(__file__).parents[1] / "data" / "save_version_1.safetensors"
MATRIX = np.random.default_rng(0).standard_normal((7, 5), np.float32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "poids é 重.safetensors"


def fingerprint(value):
    if isinstance(value, fb.PackedMatrix):
        scale = None if value.scale is None else fingerprint(value.scale)
        return "packed", value.block, scale, fingerprint(value.codes())
    return value.dtype, value.shape, value.tobytes()


def assert_same(found, expected):
    assert {key: fingerprint(value) for key, value in found.items()} == {
        key: fingerprint(value) for key, value in expected.items()
    }


def counted_bits(dtype, shape):
    """Arbitrary bit patterns, the same with every NumPy."""
    size = np.prod(shape, dtype=int) * np.dtype(dtype).itemsize
    return (np.arange(size) * 37 % 256).astype(np.uint8).view(dtype).reshape(shape)


def version_1_tensors():
    tensors = {f"unscaled.{name}": fb.pack(counted_bits(name, (5, 3))) for name in STORAGE_TYPES}
    grids = {"tensor": (1, 1), "channel": (1, 3), (2, 2): (3, 2)}
    for name in FP8_TYPES:
        for block, shape in grids.items():
            scale = (np.arange(np.prod(shape), dtype=np.float32).reshape(shape) + 1) / 8
            tensors[f"{block}.{name}"] = fb.pack_quantized(counted_bits(name, (5, 3)), scale, block=block)
    return tensors | {f"array.{name}": counted_bits(name, (2, 3)) for name in [*STORAGE_TYPES, "int64"]}


def test_a_file_of_format_version_1_still_loads():
    assert_same(fb.load(VERSION_1_FILE), version_1_tensors())


def test_every_type_and_block_comes_back(path):
    tensors = version_1_tensors()
    tensors |= {name: fb.pack(counted_bits(name, (16, 16))) for name in STORAGE_TYPES}  # NaN codes too
    for shape in [(0, 3), (3, 0), (0, 0), (1, 1), (3, 1)]:
        for block in ["tensor", "channel", (2, 2), (1000, 1)]:
            tensors[f"{shape}{block}"] = fb.pack(np.ones(shape), "float8_e5m2", block=block)
    fb.save(path, tensors)
    assert_same(fb.load(path), tensors)


def test_arrays_of_any_layout_come_back(path):
    tensors = {
        "fortran": np.asfortranarray(MATRIX),
        "reversed": MATRIX[::-1, ::2],
        "broadcast": np.broadcast_to(MATRIX[0], (3, 5)),
        "scalar": np.array(1.5),
        "empty": np.zeros((0, 4), np.int16),
        "flags": MATRIX > 0,
        "complex": MATRIX.astype(np.complex64),
        "exponents": counted_bits(ml_dtypes.float8_e8m0fnu, (4,)),
        "": np.arange(3, dtype=np.uint64),
    }
    fb.save(path, tensors | {"swapped": MATRIX.astype(">f4"), "list": [[1.0, 2.0]]})
    assert_same(fb.load(path), tensors | {"swapped": MATRIX, "list": np.array([[1.0, 2.0]])})


def test_only_packed_keys_load_as_packed(path):
    tensors = {
        "a.weight": MATRIX.astype(ml_dtypes.float8_e4m3fn),
        "a.weight_scale": np.ones(1, np.float32),
        "b": fb.pack(MATRIX, "float16"),
        "b_scale": np.ones(2),
    }
    write_json(path.with_name("config.json"), {"quantization_config": {"quant_method": "gptq"}})
    fb.save(path, tensors)
    assert_same(fb.load(path), tensors)


def test_an_empty_mapping_comes_back(path):
    fb.save(path, {})
    assert fb.load(path) == {}


def test_the_file_is_standard_and_holds_out_by_in(path):
    packed = fb.pack(MATRIX, "float8_e4m3fn", block=(4, 2))
    fb.save(path, {"w": packed})
    stored = read_file(path)
    assert_same(stored, {"w": packed.codes().T, "w_scale": packed.scale.T})
    fb.save(path, {"w": fb.pack(MATRIX)})
    np.testing.assert_array_equal(safetensors.numpy.load_file(path)["w"], MATRIX.T)


def test_a_newer_format_version_is_refused(path):
    fb.save(path, {"x": MATRIX})
    header, data = read_parts(path)
    header["__metadata__"]["fbgemm_py"] = json.dumps({"format_version": 2})
    with pytest.raises(ValueError, match=r"safetensors.*format version 2 is newer"):
        fb.load(write_parts(path, header, data))


@pytest.mark.parametrize(
    ("tensors", "error", "message"),
    [
        ({"w_scale": MATRIX, "w": fb.pack(MATRIX, "float8_e5m2")}, ValueError, "collide: 'w_scale'"),
        ({"__metadata__": MATRIX}, ValueError, "collides"),
        ({"\ud800": MATRIX}, ValueError, "key"),
        ({1: MATRIX}, TypeError, "key 1"),
        ({"w": "text"}, TypeError, r"tensors\['w'\]"),
        ({"w": np.ma.masked_array(MATRIX)}, TypeError, r"tensors\['w'\]"),
        ({"w": MATRIX.astype(np.complex128)}, TypeError, r"tensors\['w'\]"),
        ([MATRIX], TypeError, "mapping"),
    ],
)
def test_bad_tensors_leave_the_old_file_whole(path, tensors, error, message):
    path.write_bytes(b"old")
    with pytest.raises(error, match=message):
        fb.save(path, tensors)
    assert path.read_bytes() == b"old"
    assert os.listdir(path.parent) == [path.name]


SAVE_BEYOND_A_LIMIT = """
import resource, sys, numpy, fbgemm_py
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
try:
    fbgemm_py.save(sys.argv[1], {"x": numpy.ones(100_000)})
except OSError as error:
    print(ascii(error))
"""


@pytest.mark.skipif(os.name == "nt", reason="needs a limit on file size")
def test_a_write_that_fails_halfway_leaves_the_old_file_whole(path):
    path.write_bytes(b"old")
    output = subprocess.check_output([sys.executable, "-c", SAVE_BEYOND_A_LIMIT, path], text=True)
    assert "poids" in output
    assert "too large" in output
    assert path.read_bytes() == b"old"
    assert os.listdir(path.parent) == [path.name]


def test_a_path_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent.*w\.safetensors"):
        fb.save(tmp_path / "absent" / "w.safetensors", {})
    with pytest.raises(OSError, match="not a regular file"):
        fb.save(tmp_path, {})


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX modes and links")
def test_modes_and_links_are_treated_as_open_treats_them(path, tmp_path):
    (tmp_path / "plain").touch()
    fb.save(path, {})
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    path.chmod(0o640)
    (tmp_path / "link").symlink_to(path)
    fb.save(tmp_path / "link", {"x": MATRIX})
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert_same(fb.load(path), {"x": MATRIX})
