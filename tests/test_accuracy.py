"""Promises 2, 3 and 4 on data that really rounds."""

import numpy as np
import pytest

import fbgemm_py as fb

from amx_permission import system_allows_amx
from reference import EPS32, STORAGE, assert_same_bits, dtype_of, expand, wide

WEIGHTS = [(name, None) for name in STORAGE] + [
    ("float8_e4m3fn", block) for block in ("tensor", (128, 128), (32, 1), (96, 3), (5, 5))
]


def exact_weights(packed):
    codes = wide(packed.codes())
    return codes if packed.block is None else codes * expand(wide(packed.scale), packed.block, packed.shape)


@pytest.mark.parametrize("k", [1, 7, 256, 4096, 65536])
@pytest.mark.parametrize(("name", "block"), WEIGHTS, ids=str)
def test_error_on_all_positive_data(isa, rng, name, block, k):
    for n in (3, 20):
        a, packed = rng.random((7, k), np.float32), fb.pack(rng.random((k, n), np.float32), name, block=block)
        exact = wide(a) @ exact_weights(packed)
        assert (np.abs(a @ packed - exact) <= min(k + 8, 16) * EPS32 * exact).all()


@pytest.mark.parametrize(("name", "block"), [WEIGHTS[0], ("float8_e4m3fn", (32, 1))], ids=str)
def test_error_when_every_addition_rounds_the_same_way(isa, name, block):
    k = 65536
    a = np.full(k, 2.0**-24 * 0.99, np.float32)
    a[0] = 1
    packed = fb.pack(np.ones((k, 16)), name, block=block)
    exact = wide(a) @ exact_weights(packed)
    assert (np.abs(a @ packed - exact) <= (272 + k / 32) * EPS32 * exact).all()


@pytest.mark.parametrize(("name", "block"), WEIGHTS, ids=str)
def test_bfloat16_precision_is_accurate_for_a_as_given_or_as_rounded(isa, rng, name, block):
    a, packed = rng.random((9, 3000), np.float32), fb.pack(rng.random((3000, 40)), name, block=block)
    result = fb.packed_gemm(a, packed, precision="bfloat16")
    candidates = [wide(x) @ exact_weights(packed) for x in (a, a.astype(dtype_of("bfloat16")))]
    assert any((np.abs(result - exact) <= 32 * EPS32 * exact).all() for exact in candidates)


@pytest.mark.parametrize("k", [31, 32, 45, 50, 64])
def test_bfloat16_precision_rounds_activations_to_the_nearest_with_ties_to_even(isa, rng, k):
    upper = rng.integers(0x0100, 0x7F00, (7, k)) | rng.choice([0, 0x8000], (7, k))
    lower = rng.choice([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], (7, k))
    a = (upper << 16 | lower).astype(np.uint32).view(np.float32)
    result = fb.packed_gemm(a, fb.pack(np.eye(k), "bfloat16"), precision="bfloat16")
    rounds = isa == "avx512_bf16" or (isa == "amx_bf16" and k >= 32 and system_allows_amx())
    assert_same_bits(result, a.astype(dtype_of("bfloat16")).astype(np.float32) if rounds else a)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(("name", "block"), WEIGHTS, ids=str)
def test_a_rows_bits_do_not_depend_on_the_batch_threads_or_strides(isa, rng, name, block, precision):
    for n in (1, 3, 130):
        a = rng.standard_normal((50, 2501), np.float32)
        a[3, 700], a[20, 5] = 300, 1e36  # these change the decoder for the rows beside them
        packed = fb.pack(rng.standard_normal((2501, n)) * 1e-3, name, block=block)
        options = {"bias": np.ones(n), "activation": "gelu", "alpha": 0.7, "precision": precision}
        alone = np.array([fb.packed_gemm(row, packed, threads=1, **options) for row in a])
        for rows in (2, 3, 4, 5, 6, 8, 13, 19, 50):
            assert_same_bits(fb.packed_gemm(a[:rows], packed, threads=3, **options), alone[:rows])
        assert_same_bits(fb.packed_gemm(np.asfortranarray(a)[::-1], packed, **options), alone[::-1])


@pytest.mark.skipif(len(fb.available_isas()) < 3, reason="this CPU has only one vector kernel set")
@pytest.mark.parametrize(("name", "block"), WEIGHTS, ids=str)
def test_the_vector_kernel_sets_of_this_cpu_agree(rng, name, block):
    a, packed = rng.standard_normal((13, 700)), fb.pack(rng.standard_normal((700, 90)), name, block=block)
    results = []
    for isa in fb.available_isas()[:-1]:
        fb.set_isa(isa)
        results.append(
            np.vstack([fb.packed_gemm(a[:rows], packed, activation="gelu") for rows in (1, 4, 13)])
        )
        assert_same_bits(results[-1], results[0])
