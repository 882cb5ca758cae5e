"""9 to 20 rows by weights that count as cold, which Zen 5 mostly takes in one tile."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from operands import as_cold
from placement import against_guard_page
from reference import assert_same_bits, dtype_of, expand, grid_shape, small_integers, wide

ROWS = range(9, 22)
each_decoder = pytest.mark.parametrize("name", ["float32", "bfloat16", "float8_e4m3fn"])


def multiply_cold(a, packed, **options):
    options.setdefault("precision", "bfloat16" if packed.dtype.name == "bfloat16" else "float32")
    return fb.packed_gemm(a, as_cold(packed), **options)


@each_decoder
@pytest.mark.parametrize("n", [16, 32, 47, 260, 1100])
def test_every_number_of_rows_stays_within_a_and_out(isa, rng, name, n):
    for k in (257, 1024, 8301 if n <= 260 else 40):
        b = small_integers(rng, (k, n), name)
        packed, weights = fb.pack(b), wide(b)
        for m in ROWS:
            a = against_guard_page(small_integers(rng, (m, k)), "last")[:: (-1) ** m]
            out = against_guard_page(np.full((m, n), np.nan, np.float32), "last", writable=True)
            assert_array_equal(multiply_cold(a, packed, out=out), wide(a) @ weights, err_msg=f"{m}x{k}")


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("block", ["channel", (128, 128), (32, 1), (96, 24)], ids=str)
def test_fp8_takes_each_scale_in_one_doubled_tile_or_several(isa, rng, precision, block):
    """The shapes have too short a K, the most panels, an odd one, and several slices or slabs."""
    for k, n in [(23, 300), (322, 1100), (1301, 47), (8301, 260)]:
        codes = small_integers(rng, (k, n), "float8_e4m3fn")
        scale = 2.0 ** rng.integers(-1, 2, grid_shape(block, (k, n)))
        packed = fb.pack_quantized(codes, scale, block=block)
        a = small_integers(rng, (34, k))
        expected = wide(a) @ (wide(codes) * expand(scale, block, (k, n)))
        for m in [*range(9, 14), 16, 17, 20, 25, 34] if k < 8000 else [11, 16, 17]:
            out = against_guard_page(np.full((m, n), np.nan, np.float32), "last", writable=True)
            multiply_cold(against_guard_page(a[:m], "last"), packed, out=out, precision=precision, threads=1)
            assert_array_equal(out, expected[:m], err_msg=f"{m}x{n}x{k}")


@pytest.mark.parametrize("name", ["bfloat16", "float8_e5m2"])
@pytest.mark.parametrize("source", ["float32", "float16", "bfloat16", "float64"])
def test_interleaved_pairs_give_the_bits_of_a_batch(isa, rng, name, source):
    for k in (510, 513, 1027):
        a = rng.standard_normal((24, k)).astype(dtype_of(source))
        packed = fb.pack(rng.standard_normal((k, 270), np.float32), name)
        options = {"precision": "bfloat16", "threads": 1}
        batch = multiply_cold(a, packed, **options)
        for m in (15, 16, 19):
            assert_same_bits(multiply_cold(a[:m], packed, **options), batch[:m])


@each_decoder
def test_rows_with_an_epilogue_give_the_bits_of_a_batch(isa, rng, name):
    a, packed = rng.standard_normal((40, 1100), np.float32), fb.pack(rng.standard_normal((1100, 300)), name)
    options = {"alpha": 0.1, "bias": rng.standard_normal(300), "activation": "gelu", "out_dtype": "float16"}
    batch = multiply_cold(a, packed, **options)
    for m, threads in itertools.product(ROWS, (1, 3)):
        assert_same_bits(multiply_cold(a[:m], packed, threads=threads, **options), batch[:m])


@pytest.mark.parametrize("name", ["float32", "float8_e5m2"])
@pytest.mark.parametrize("k", [257, 4096, 8192, 8195])
def test_sixteen_rows_that_need_converting_give_the_bits_of_a_batch(isa, rng, name, k):
    a, packed = rng.standard_normal((17, k)), fb.pack(rng.standard_normal((k, 520), np.float32), name)
    batch = a @ packed
    for threads in (1, 2):
        assert_same_bits(fb.packed_gemm(a[:16], packed, threads=threads), batch[:16])


def test_a_short_last_block_of_rows_that_are_paired_on_the_way(isa, rng):
    """They have no slab of pairs, which such a tile would need."""
    a, b = small_integers(rng, (156, 9000)), small_integers(rng, (9000, 64), "bfloat16")
    packed, expected = fb.pack(b), wide(a) @ wide(b)
    for m, threads in itertools.product([129, 132, 153, 156], [5, 8]):
        assert_array_equal(multiply_cold(a[:m], packed, threads=threads), expected[:m])
