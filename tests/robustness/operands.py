"""Packed matrices whose products with small integers are exact, so that one wrong term shows."""

import pickle

import numpy as np
import pytest

import fbgemm_py as fb

from reference import STORAGE, expand, grid_shape, small_integers, wide

POISON = 0x7FC0DEAD  # a NaN that no arithmetic here makes

# Every type, and a block for each way in which scales are found and applied.
WEIGHT_KINDS = [
    *((name, None) for name in STORAGE),
    ("float8_e4m3fn", "channel"),
    ("float8_e5m2", "tensor"),
    ("float8_e4m3fn", (128, 128)),
    ("float8_e4m3fnuz", (32, 1)),
    ("float8_e5m2fnuz", (64, 24)),
    ("float8_e4m3b11fnuz", (3, 7)),
]
every_weight_kind = pytest.mark.parametrize("kind", WEIGHT_KINDS, ids=lambda kind: f"{kind[0]}-{kind[1]}")

# Each size of weight, and fp8 with and without blocks.
MAIN_KINDS = [("float32", None), ("bfloat16", None), ("float8_e4m3fn", "channel"), ("float8_e5m2", (32, 1))]
each_main_kind = pytest.mark.parametrize("kind", MAIN_KINDS, ids=str)

# For the `isa` fixture. These fuse their multiplications and additions, and so have the same bits.
each_simd_set = pytest.mark.parametrize(
    "isa", [name for name in fb.available_isas() if name != "generic"], indirect=True
)


def pack_codes(codes, scale, block):
    """The packed matrix, and its weights in float64."""
    if block is None:
        return fb.pack(codes), wide(codes)
    return fb.pack_quantized(codes, scale, block=block), wide(codes) * expand(scale, block, codes.shape)


def exact_weights(rng, shape, kind):
    name, block = kind
    scale = None if block is None else rng.integers(1, 8, grid_shape(block, shape)).astype(np.float32) / 4
    return pack_codes(small_integers(rng, shape, name), scale, block)


def as_cold(packed):
    """Its next product takes the ways for weights in memory, and the one after those for cached ones."""
    if packed.nbytes > 2 << 20:  # too large for L2, so any other product will do, and is quicker than a copy
        np.ones(1) @ fb.pack(np.ones((1, 1)))
        return packed
    return pickle.loads(pickle.dumps(packed))


class SharedProduct:
    """A product with enough work to be shared among 16 threads on any CPU."""

    def __init__(self, seed=0, shape=(80, 512, 512)):
        m, n, k = shape
        rng = np.random.default_rng(seed)
        self.a = small_integers(rng, (m, k))
        self.packed, weights = exact_weights(rng, (k, n), ("float8_e4m3fn", "channel"))
        self.expected = (wide(self.a) @ weights).astype(np.float32)

    def is_right(self, threads=None):
        out = np.full_like(self.expected, np.nan)
        return np.array_equal(fb.packed_gemm(self.a, self.packed, out=out, threads=threads), self.expected)
