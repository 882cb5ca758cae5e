"""Promise 4: the same bits from every SIMD kernel set on every system, and pickles that travel between them.

A release that changes the order of summation records new digests with `python tests/test_same_bits.py`.
"""

import base64
import hashlib
import json
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest

import fbgemm_py as fb

from reference import ACTIVATIONS, EPS32, FP8, WIDE, assert_same_bits, wide

RECORD = Path(__file__).parent / "data" / "same_bits.json"

# Three chunks of K and two tiles of N, the last of each ragged.
K, N = 549, 83
# Rows that decode in registers, and rows that share widened weights among few tiles and among many.
ROWS = [1, 2, 5, 9, 38]
TUNED_BLOCKS, UNTUNED_BLOCKS = ["channel", "tensor", (128, 128), (32, 1)], [(48, 5), (1, 1)]
MATRICES = {name: (name, None) for name in WIDE} | {
    f"{name}-{block}".replace(" ", ""): (name, block)
    for name in FP8
    for block in TUNED_BLOCKS + UNTUNED_BLOCKS
}


def noise(shape, seed):
    """Floats in [-1, 1) with 24 random bits, from integer arithmetic alone, so the same everywhere."""
    stream = hashlib.shake_128(bytes([seed])).digest(4 * int(np.prod(shape)))
    return ((np.frombuffer(stream, "<i4") >> 8).astype(np.float32) / np.float32(2**23)).reshape(shape)


def weights(shape):
    """Magnitudes vary, so that fp8 codes reach their subnormals and blocks differ in scale."""
    return np.ldexp(noise(shape, 1), (np.abs(noise(shape, 2)) * -18).astype(np.int32))


def packed_matrix(key, shape=(K, N)):
    name, block = MATRICES[key]
    return fb.pack(weights(shape), name, block=block)


def products(key):
    packed = packed_matrix(key)
    for rows in ROWS:
        yield noise((rows, K), 3) @ packed
    # The quickest fp8 decoders would overflow on large activations, so others take over.
    for magnitude in (2**12, 2**40):
        yield noise((3, K), 4) * np.float32(magnitude) @ packed


def epilogues(activation):
    packed, a, bias = packed_matrix("float8_e4m3fn-channel"), noise((7, K), 5), noise(N, 6)
    yield fb.packed_gemm(a, packed, bias=bias, activation=activation)
    yield fb.packed_gemm(a, packed, alpha=30.1, activation=activation)
    for name in WIDE:
        out = fb.cast(noise((7, N), 7), name)
        yield fb.packed_gemm(a, packed, alpha=0.7, beta=-1.3, bias=bias, activation=activation, out=out)


def deep_products(key):
    """Several slabs of K, whose size follows the CPU's cache, and several threads."""
    packed, a = packed_matrix(key, (8200, 23)), noise((40, 8200), 8)
    for threads in (1, 3):
        yield fb.packed_gemm(a, packed, threads=threads)


def narrow_products(key):
    for n in (2, 6, 19):
        yield noise((7, 2500), 9) @ packed_matrix(key, (2500, n))


def plain_products(key):
    """Enough rows for the kernel that takes a small N or K."""
    for k, n in [(K, 23), (11, N)]:
        yield noise((43, k), 10) @ packed_matrix(key, (k, n))


CASES = (
    {key: (products, key) for key in MATRICES}
    | {f"epilogue-{name}": (epilogues, name) for name in [None, *ACTIVATIONS]}
    | {f"deep-{key}": (deep_products, key) for key in ("float32", "float8_e4m3fn-(128,128)")}
    | {f"plain-{key}": (plain_products, key) for key in ("float32", "float8_e4m3fn-channel")}
    | {
        f"narrow-{key}": (narrow_products, key)
        for key in ("float32", "float8_e4m3fn-channel", "float8_e4m3fn-(32,1)")
    }
)
PICKLED = ["float32", "float16", "bfloat16", "float8_e4m3fn-channel", "float8_e4m3b11fnuz-(48,5)"]
PICKLED_SHAPE = (3, 7)


def digest(case):
    results, argument = CASES[case]
    return hashlib.sha256(b"".join(result.tobytes() for result in results(argument))).hexdigest()[:16]


def pickled(key):
    data = pickletools.optimize(pickle.dumps(packed_matrix(key, PICKLED_SHAPE), protocol=4))
    return base64.b64encode(data).decode()


@pytest.fixture(scope="module")
def recorded():
    return json.loads(RECORD.read_text())


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("simd_isa", [name for name in fb.available_isas() if name != "generic"])
def test_results_have_the_recorded_bits(recorded, simd_isa, case):
    fb.set_isa(simd_isa)
    assert digest(case) == recorded["digests"][case]


@pytest.mark.parametrize("key", ["float32", "bfloat16", "float8_e5m2-(32,1)"])
def test_these_sums_are_right_but_round_enough_to_show_their_order(key):
    a, packed = noise((2, K), 3), packed_matrix(key)
    result, exact = a @ packed, wide(a) @ wide(packed.unpack())
    assert np.all(np.abs(result - exact) <= 16 * EPS32 * (np.abs(wide(a)) @ np.abs(wide(packed.unpack()))))
    assert np.mean(result != exact.astype(np.float32)) > 0.5


@pytest.mark.parametrize("key", PICKLED)
def test_a_pickle_from_another_machine_loads(recorded, key):
    loaded, made_here = (
        pickle.loads(base64.b64decode(recorded["pickles"][key])),
        packed_matrix(key, PICKLED_SHAPE),
    )
    assert loaded.block == made_here.block
    assert_same_bits(loaded.codes(), made_here.codes())
    assert_same_bits(loaded.unpack(), made_here.unpack())


@pytest.mark.parametrize("key", PICKLED)
def test_a_pickle_made_here_is_the_one_that_other_machines_load(recorded, key):
    assert pickled(key) == recorded["pickles"][key]


if __name__ == "__main__":
    record = {
        "digests": {case: digest(case) for case in CASES},
        "pickles": {key: pickled(key) for key in PICKLED},
    }
    RECORD.write_text(json.dumps(record, indent=1) + "\n")
