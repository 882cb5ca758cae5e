"""Pickles written by an earlier release load for good, and damaged ones never reach C."""

import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb
from fbgemm_py import _kernels

from reference import STORAGE, assert_same_bits, dtype_of, expand, grid_shape, wide

# Never write this file again: it stands for those that users keep. It maps (type, block) to a matrix.
VERSION_1_FILE = Path(__file__).parents[1] / "data" / "packed_matrices_v1.pickle"
VERSION_1_KINDS = [
    *((name, None) for name in STORAGE),
    ("float8_e4m3fn", "channel"),
    ("float8_e5m2", "tensor"),
    ("float8_e4m3fnuz", (2, 3)),
]


def version_1_contents(name, block):
    shape = (5, 7)
    codes = ((np.arange(35).reshape(shape) - 11) / 3).astype(np.float32).astype(dtype_of(name))
    if block is None:
        return codes, None
    grid = grid_shape(block, shape)
    return codes, (np.arange(math.prod(grid), dtype=np.float32).reshape(grid) - 2.5) / 4


@pytest.mark.parametrize(("name", "block"), VERSION_1_KINDS, ids=str)
def test_a_file_of_format_version_1_loads(isa, name, block):
    packed = pickle.loads(VERSION_1_FILE.read_bytes())[name, block]
    codes, scale = version_1_contents(name, block)
    assert_same_bits(packed.codes(), codes)
    assert packed.block == block
    assert_array_equal(packed.scale, scale)
    weights = wide(codes) * (1 if block is None else expand(scale, block, codes.shape))
    assert_array_equal(np.eye(5) @ packed, weights)


class WithState:
    """Pickles as a PackedMatrix with any state."""

    def __init__(self, state):
        self.state = state

    def __reduce__(self):
        return object.__new__, (fb.PackedMatrix,), self.state


def load_state(state):
    return pickle.loads(pickle.dumps(WithState(state)))


def floats(*values):
    return np.array(values, "<f4").tobytes()


SOUND = {
    "version": 1,
    "dtype": "float8_e4m3fn",
    "shape": (3, 2),
    "codes": bytes([0x38, 0x40, 0x44, 0xB8, 0x00, 0x30]),
    "scale": floats(1, 2),
    "block": "channel",
}
DAMAGE = [
    *({"version": version} for version in (0, -1, "1", 1.0, True, None)),
    *({"dtype": dtype} for dtype in ("float8", "int8", "float16", "float32", None, 3, ["float32"])),
    *({"shape": shape} for shape in ((2, 3), (3, 3), (-3, -2), (6,), (3, 2, 1), (3.0, 2), [3, 2], None)),
    *({"shape": shape} for shape in ((2**62, 2), (2**64 + 3, 2), (2**63, 2**63))),
    *({"codes": codes} for codes in (bytes(5), bytes(7), b"", "abcdef", [0] * 6, None)),
    *({"scale": scale} for scale in (floats(1), floats(1, 2, 3), bytes(7), [1.0, 2.0], None)),
    *({"scale": floats(1, value)} for value in (np.nan, np.inf)),
    *({"block": block} for block in ("tensor", "row", (1, 1), (0, 1), (3, -1), (3,), (3.0, 1), 3, None)),
    {"dtype": "float16", "codes": bytes(12)},
    {"layout": "panels"},
    *({"shape": (size, 0), "codes": b"", "scale": b""} for size in (2**64, 2**63)),
]


@pytest.fixture
def c_is_out_of_reach(monkeypatch):
    monkeypatch.setattr(_kernels, "Matrix", lambda *_: pytest.fail("the state reached C"))


def test_a_state_written_out_by_hand_loads():
    assert_array_equal(load_state(SOUND).unpack(), [[1, -2], [2, 0], [3, 1]])


@pytest.mark.parametrize("damage", DAMAGE, ids=repr)
def test_an_inconsistent_state_raises(c_is_out_of_reach, damage):
    with pytest.raises(ValueError, match="cannot unpickle a PackedMatrix"):
        load_state(SOUND | damage)


@pytest.mark.parametrize(
    "state", [{}, (), 0, list(SOUND.values()), *({k: SOUND[k] for k in SOUND if k != key} for key in SOUND)]
)
def test_an_incomplete_state_raises(c_is_out_of_reach, state):
    with pytest.raises(ValueError, match="cannot unpickle a PackedMatrix"):
        load_state(state)


def test_a_newer_version_asks_for_an_upgrade_whatever_else_it_holds(c_is_out_of_reach):
    for state in (SOUND | {"version": 2}, {"version": 2, "panels": b""}):
        with pytest.raises(ValueError, match=r"version 2 is newer.*upgrade"):
            load_state(state)


def test_a_matrix_that_got_no_state_cannot_be_used():
    hollow = load_state(None)
    for use in (lambda: np.ones(3) @ hollow, lambda: fb.packed_gemm(np.ones(3), hollow), hollow.unpack):
        with pytest.raises(AttributeError):
            use()


def test_a_matrix_in_use_cannot_be_given_another_state():
    packed = fb.pack(np.eye(2))
    with pytest.raises(TypeError, match="immutable"):
        packed.__setstate__(SOUND)
    assert_array_equal(packed.unpack(), np.eye(2))
