"""What the results should be, from NumPy's float64 and ml_dtypes. Nothing here uses fbgemm_py."""

import math

import ml_dtypes
import numpy as np

FP8 = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e4m3b11fnuz"]
WIDE = ["float32", "float16", "bfloat16"]
STORAGE = WIDE + FP8
EPS32 = 2.0**-23


def dtype_of(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def bits(array):
    array = np.asarray(array)
    return array.view(f"u{array.dtype.itemsize}")


def wide(array):
    with np.errstate(invalid="ignore"):
        return np.asarray(array).astype(np.float64)


def every_code(name):
    size = dtype_of(name).itemsize
    return np.arange(256**size, dtype=f"u{size}").view(dtype_of(name))


def small_integers(rng, shape, name="float32"):
    """Values that every storage type holds exactly, and whose sums of products float32 does."""
    values = np.arange(-4, 5, dtype=np.float32).astype(dtype_of(name))
    return values.take(rng.integers(0, 9, shape, np.uint16))


def block_sizes(block, shape):
    k, n = max(shape[0], 1), max(shape[1], 1)
    return {"channel": (k, 1), "tensor": (k, n)}.get(block, block)


def grid_shape(block, shape):
    if isinstance(block, str):
        return 1, shape[1] if block == "channel" else 1
    k, n = block_sizes(block, shape)
    return math.ceil(shape[0] / k), math.ceil(shape[1] / n)


def expand(grid, block, shape):
    """One scale for each weight."""
    k, n = block_sizes(block, shape)
    return grid[np.ix_(np.arange(shape[0]) // k, np.arange(shape[1]) // n)]


def quantize_with_numpy(b, name, block):
    k, n = block_sizes(block, b.shape)
    peaks = np.maximum.reduceat(np.abs(b), range(0, b.shape[0], k), axis=0)
    peaks = np.maximum.reduceat(peaks, range(0, b.shape[1], n), axis=1)
    largest = np.float32(ml_dtypes.finfo(dtype_of(name)).max)
    scale = np.where(peaks == 0, np.float32(1), np.maximum(peaks / largest, np.finfo(np.float32).tiny))
    divisors = expand(scale, (min(k, len(b)), n), b.shape)
    return np.clip(b / divisors, -largest, largest).astype(dtype_of(name)), scale


def ieee_product(a, b):
    """`a @ b` in float64 with no BLAS, which may skip zeros and so lose a NaN."""
    with np.errstate(invalid="ignore"):
        return (wide(a)[:, :, None] * wide(b)[None]).sum(axis=1)


def _sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x: x * _sigmoid(x),
}


def assert_same_values(actual, expected):
    """Equal, with equal signs of zero; NaN matches any NaN."""
    actual, expected = wide(actual), wide(expected)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]))


def assert_same_bits(actual, expected):
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(bits(actual), bits(expected))
