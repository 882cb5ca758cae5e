"""Integers and bool over their whole range, which are read as if they were float64 first."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fbgemm_py as fb

from placement import LAYOUTS, against_guard_page
from reference import assert_same_bits, wide

INTEGERS = [f"{sign}int{size}" for sign in ("", "u") for size in (8, 16, 32, 64)]
each_integer_type = pytest.mark.parametrize("name", INTEGERS)


def of_every_size(rng, name):
    """The ends of the range, values at and beside ties of float32 and bfloat16, and random ones."""
    limits = np.iinfo(name)
    ties = [2**top + odd * 2 ** (top - kept) for kept in (8, 24) for top in range(kept, 64) for odd in (1, 3)]
    chosen = [sign * (tie + step) for tie in ties for step in (-1, 0, 1) for sign in (1, -1)]
    chosen = [limits.min, limits.max, 0, *(x for x in chosen if limits.min <= x <= limits.max)]
    drawn = rng.integers(limits.min, limits.max, 1500 - len(chosen), name, endpoint=True)
    return np.concatenate([np.array(chosen, name), drawn])


@each_integer_type
@pytest.mark.parametrize("layout", ["row-major", "column-major", "spaced", "unaligned", "byte-swapped"])
def test_an_activation_is_the_nearest_float32(isa, rng, name, layout):
    a = of_every_size(rng, name).reshape(-1, 25)
    assert_same_bits(LAYOUTS[layout](a) @ fb.pack(np.eye(25)), wide(a).astype(np.float32))


@each_integer_type
def test_narrowing_rounds_once(isa, rng, name):
    x = of_every_size(rng, name)
    mantissas, exponents = np.frexp(wide(x))
    assert_array_equal(wide(fb.cast(x, "bfloat16")), np.ldexp(np.rint(mantissas * 256) / 256, exponents))


@each_integer_type
@pytest.mark.parametrize("end", ["first", "last"])
def test_a_run_of_any_length_is_read_to_its_ends_and_no_further(isa, rng, name, end):
    values = of_every_size(rng, name)
    for count in [*range(1, 35), 63, 64, 65, 130]:
        x = against_guard_page(values[-count:], end)
        assert_same_bits(fb.cast(x, "float32"), wide(x).astype(np.float32))


def test_any_byte_but_zero_is_true(isa):
    flags = np.arange(256, dtype=np.uint8).view(bool)
    assert_array_equal(fb.cast(flags, "float32"), [0] + [1] * 255)
    assert flags @ fb.pack(np.ones((256, 1))) == 255
