"""Promises 1 to 4 over random shapes, types, blocks, strides and threads.

FBGEMM_TESTS_EFFORT=100 tries a hundred times as many examples.
"""

import os
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from operands import pack_codes
from placement import LAYOUTS, native_bits
from reference import (
    ACTIVATIONS,
    EPS32,
    FP8,
    STORAGE,
    WIDE,
    assert_same_bits,
    bits,
    dtype_of,
    expand,
    grid_shape,
    ieee_product,
    wide,
)
from summation_order import NARROW_FROM_DEPTH, epilogue_in_order, product_in_order


def examples(count):
    return settings(
        max_examples=count * int(os.environ.get("FBGEMM_TESTS_EFFORT", "1")),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def sizes(most, grain):
    """Any size, or one beside a multiple of `grain`. Plain integers would mostly be tiny."""
    multiples = st.sampled_from(range(most // grain, 0, -1))
    beside = st.builds(lambda multiple, step: multiple * grain + step, multiples, st.sampled_from([1, 0, -1]))
    return beside | st.integers(0, most)


blocks = st.tuples(
    st.sampled_from([32, 64, 96, 128, 256, 288]) | st.integers(1, 400),
    st.sampled_from([1, 16, 128]) | st.integers(1, 80),
) | st.sampled_from([None, "channel", "tensor"])
layouts = st.sampled_from(list(LAYOUTS))
thread_counts = st.sampled_from([1, 2, 3, 8, 33])
factors = st.sampled_from([1.0, 0.0, 0.7, -1.3])
activations = st.sampled_from([None, *ACTIVATIONS])
precisions = st.sampled_from(["float32", "bfloat16"])


@dataclass
class Case:
    m: int
    n: int
    k: int
    a_type: str
    b_type: str
    block: object
    a_layout: str = "row-major"
    b_layout: str = "row-major"
    threads: int = 1
    is_positive: bool = False
    seed: int = 0

    def values(self, rng, shape, name, exponent=0):
        """Spread over a few binades, so that the order of a sum shows in its bits."""
        x = np.clip(rng.standard_normal(shape), -3, 3) * 2.0 ** (rng.integers(-4, 4, shape) + exponent)
        return (abs(x) if self.is_positive else x).astype(np.float32).astype(dtype_of(name))

    def draw_arrays(self):
        rng = np.random.default_rng(self.seed)
        # The size of a row's values decides which decoder it and its neighbours get.
        exponents = rng.choice([0] * 20 + [-30, 9, 20, 60], (self.m, 1)) * (
            self.a_type in ("float32", "bfloat16")
        )
        self.a = self.values(rng, (self.m, self.k), self.a_type, exponents)
        self.codes = self.values(rng, (self.k, self.n), self.b_type)
        self.scale = self.values(rng, grid_shape(self.block or "tensor", self.codes.shape), "float32")
        self.bias = self.values(rng, self.n, "float32")
        self.old = self.values(rng, (self.m, self.n), "float32")
        return rng

    def pack(self):
        weights = pack_codes(self.codes, self.scale, self.block)[1]
        placed = LAYOUTS[self.b_layout](self.codes)
        packed = fb.pack_quantized(placed, self.scale, block=self.block) if self.block else fb.pack(placed)
        return packed, weights

    def multiply(self, packed, **options):
        return fb.packed_gemm(LAYOUTS[self.a_layout](self.a), packed, threads=self.threads, **options)


@st.composite
def cases(draw, most_m, most_n, most_k):
    b_type = draw(st.sampled_from(FP8 + WIDE))
    return Case(
        m=draw(st.integers(1, 7) | sizes(most_m, 6)),
        n=draw(sizes(most_n, 16) | st.integers(1, 5)),
        k=draw(sizes(most_k, 32)),
        a_type=draw(st.just("float32") | st.sampled_from([*STORAGE, "float64"])),
        b_type=b_type,
        block=draw(blocks) if b_type in FP8 else None,
        a_layout=draw(layouts),
        b_layout=draw(layouts),
        threads=draw(thread_counts),
        is_positive=draw(st.booleans()),
        seed=draw(st.integers(0, 2**32)),
    )


@examples(40)
@given(cases(40, 150, 600))
def test_any_finite_code_is_decoded_exactly(isa, case):
    rng = case.draw_arrays()
    dtype = dtype_of(case.b_type)
    codes = np.frombuffer(rng.bytes(case.codes.nbytes), dtype).reshape(case.codes.shape).copy()
    bits(codes)[~np.isfinite(wide(codes))] = 1
    case.codes = codes
    picked = rng.integers(0, case.k, case.m) if case.k else np.zeros(0, int)
    case.a = np.eye(case.k, dtype=dtype_of(case.a_type))[picked]

    packed, weights = case.pack()
    assert_same_bits(packed.codes(), codes)
    assert_array_equal(packed.unpack(), weights.astype(np.float32))
    assert_array_equal(case.multiply(packed), weights[picked].astype(np.float32))


@examples(40)
@given(cases(40, 70, 300), st.integers(0, 3), st.integers(0, 3))
def test_nan_and_infinity_go_where_ieee_sends_them_and_nowhere_else(isa, case, in_a, in_b):
    rng = case.draw_arrays()
    clean = case.multiply(case.pack()[0])
    for array, count in [(case.a, in_a), (case.codes, in_b)]:
        if array.size:
            specials = rng.choice([np.nan, np.inf, -np.inf], count).astype(np.float32).astype(array.dtype)
            array.reshape(-1)[rng.integers(0, array.size, count)] = specials

    packed, weights = case.pack()
    result, expected = case.multiply(packed), ieee_product(case.a, weights)
    is_finite = np.isfinite(expected)
    assert_array_equal(result[~is_finite], expected[~is_finite])
    assert_same_bits(result[is_finite], clean[is_finite])


@examples(40)
@given(cases(100, 150, 1500), factors, factors, precisions)
def test_the_error_is_within_the_bound(isa, case, alpha, beta, precision):
    case.draw_arrays()
    packed, weights = case.pack()
    result = case.multiply(
        packed, alpha=alpha, beta=beta, bias=case.bias, out=case.old.copy(), precision=precision
    )
    alpha, kept = float(np.float32(alpha)), float(np.float32(beta)) * wide(case.old)

    def is_within(a, slack):
        exact = alpha * wide(a) @ weights + kept + case.bias
        size = abs(alpha) * abs(wide(a)) @ abs(weights) + abs(kept) + abs(case.bias)
        return (abs(result - exact) <= slack * min(case.k + 8, 16) * EPS32 * size).all()

    if precision == "float32":
        assert is_within(case.a, 1)
    else:
        assert is_within(case.a, 2) or is_within(case.a.astype(np.float32).astype(ml_dtypes.bfloat16), 2)


@examples(40)
@given(cases(140, 200, 2200), factors, factors, activations, precisions, st.sampled_from(WIDE), layouts)
def test_a_rows_bits_never_depend_on_the_batch(
    isa, case, alpha, beta, activation, precision, out_type, layout
):
    rng = case.draw_arrays()
    packed, old = case.pack()[0], case.old.astype(dtype_of(out_type))
    options = {"alpha": alpha, "beta": beta, "activation": activation, "precision": precision}
    options["bias"] = case.bias if case.seed % 2 else None
    batch = native_bits(case.multiply(packed, out=LAYOUTS[layout](old), **options))
    for count in (1, 2, 5, 37):
        rows = rng.permutation(case.m)[:count]
        fewer = fb.packed_gemm(case.a[rows], packed, out=old[rows], threads=1, **options)
        assert_array_equal(bits(fewer), batch[rows])


EXACT_SETS = [name for name in fb.available_isas() if name != "generic"]


needs_an_exact_set = pytest.mark.skipif(not EXACT_SETS, reason="the generic set is exempt")


@needs_an_exact_set
@pytest.mark.parametrize("block", [None, "channel", (32, 1), (96, 24), (128, 128), (288, 1), (3, 7)], ids=str)
@pytest.mark.parametrize("n", [3, 17])
def test_every_kernel_set_sums_chunks_and_blocks_in_the_stated_order(block, n):
    case = Case(7, n, 2100 if block == "channel" else 601, "float32", "float8_e4m3fn", block)
    case.draw_arrays()
    expected = product_in_order(wide(case.a), case.codes, case.scale, block)
    for name in EXACT_SETS:
        fb.set_isa(name)
        for m in (1, 7):
            assert_same_bits(case.a[:m] @ case.pack()[0], expected[:m])


@needs_an_exact_set
@pytest.mark.parametrize("n", range(1, 12))
def test_narrow_matrices_take_their_order_from_the_stated_depth_on(n):
    least = NARROW_FROM_DEPTH.get(n, 300)
    for k in (least - 1, least):
        case = Case(13, n, k, "float32", "float8_e4m3fn", "channel")
        case.draw_arrays()
        expected = product_in_order(wide(case.a), case.codes, case.scale, "channel")
        for name in EXACT_SETS:
            fb.set_isa(name)
            assert_same_bits(case.a @ case.pack()[0], expected)


@needs_an_exact_set
@pytest.mark.parametrize("n", [2, 3, *range(10, 24)])
def test_float32_takes_that_order_with_more_columns_and_in_the_stated_pieces(rng, n):
    for k in (255, 256, 7000 // n, 7000 // n + 1, 2063, 2064):
        a, b = rng.standard_normal((5, k), np.float32), rng.standard_normal((k, n), np.float32)
        expected = product_in_order(a, b, None, None)
        for name in EXACT_SETS:
            fb.set_isa(name)
            assert_same_bits(a @ fb.pack(b), expected)


@needs_an_exact_set
@pytest.mark.parametrize(("m", "n", "piece"), [(1, 1, 2048), (5, 1, 2048), (1, 5, 1024), (1, 13, 512)])
def test_a_lone_dot_product_adds_its_pieces_in_order(rng, m, n, piece):
    """They are multiplied two at a time, and at most 128 before they are added."""
    for k in (2 * piece + 15, 2 * piece + 16, 4 * piece, 5 * piece + 7, 129 * piece + 16, 131 * piece + 21):
        a, b = rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)
        expected = product_in_order(a, b, None, None)
        for name in EXACT_SETS:
            fb.set_isa(name)
            assert_same_bits(a @ fb.pack(b), expected)


@needs_an_exact_set
@pytest.mark.parametrize("block", [(32, 1), (32, 24), (96, 16), (128, 128), (288, 5), (512, 1)], ids=str)
@pytest.mark.parametrize(("n", "k"), [(1100, 290), (150, 2048), (83, 4400)])
def test_blocks_keep_that_order_when_a_few_rows_take_many_chunks_at_once(block, n, k):
    case = Case(2, n, k, "float32", "float8_e4m3fn", block)
    case.draw_arrays()
    expected = product_in_order(wide(case.a), case.codes, case.scale, block)
    for name in EXACT_SETS:
        fb.set_isa(name)
        packed = case.pack()[0]
        for m, factor in [(1, 1), (2, 1), (2, 4096)]:
            assert_same_bits(case.a[:m] * factor @ packed, expected[:m] * factor)


@needs_an_exact_set
@examples(40)
@given(cases(40, 70, 600), factors, factors, activations)
def test_every_kernel_set_gives_the_bits_of_the_stated_order(case, alpha, beta, activation):
    case.draw_arrays()
    bias = case.bias if case.seed % 2 else None
    sums = product_in_order(wide(case.a), case.codes, case.scale, case.block)
    expected, activated = epilogue_in_order(sums, alpha, beta, case.old, bias), []
    for name in EXACT_SETS:
        fb.set_isa(name)
        packed = case.pack()[0]
        assert_same_bits(
            case.multiply(packed, alpha=alpha, beta=beta, bias=bias, out=case.old.copy()), expected
        )
        activated.append(case.multiply(packed, activation=activation))
    for result in activated[1:]:
        assert_same_bits(result, activated[0])


@examples(40)
@given(cases(6, 150, 1100), st.sampled_from(FP8), blocks.filter(bool))
def test_quantizing_follows_the_formula(isa, case, name, block):
    case.draw_arrays()
    b, largest = case.codes.astype(np.float32), np.float32(ml_dtypes.finfo(dtype_of(name)).max)
    codes, scale = fb.quantize(LAYOUTS[case.b_layout](case.codes), name, block=block)
    assert scale.shape == grid_shape(block, b.shape)

    peaks = np.zeros(scale.size, np.float32)
    np.maximum.at(peaks, expand(np.arange(scale.size).reshape(scale.shape), block, b.shape), abs(b))
    assert_array_equal(scale.reshape(-1), np.where(peaks > 0, peaks / largest, 1))
    assert_same_bits(codes, np.clip(b / expand(scale, block, b.shape), -largest, largest).astype(codes.dtype))
