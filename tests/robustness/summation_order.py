"""The order of operations that docs/numerics.md lays down, step by step in NumPy.

A kernel set that gives these bits agrees with every other, on machines that the test never sees.
"""

import numpy as np

from reference import block_sizes, expand, wide

CHUNK, TUNED_BLOCK, MOST_PRESCALED_DEPTH = 256, 32, 12
NARROW_FROM_DEPTH = {1: 16, 2: 16, 3: 32, 4: 64, 5: 80, 6: 96, 7: 112, 8: 128, 9: 256, 10: 256}
WIDER_NARROW_FROM_DEPTH = NARROW_FROM_DEPTH | dict.fromkeys([*range(11, 14), *range(17, 23)], 256)


def fma(x, y, z):
    """x * y + z, rounded once to float32: an inexact float64 sum is made odd, so it is never a tie."""
    product, z = np.multiply(x, y, dtype=np.float64), np.asarray(z, np.float64)
    total = product + z
    part_of_z = total - product
    error = (product - (total - part_of_z)) + (z - part_of_z)
    is_even_and_inexact = (error != 0) & (total.view(np.int64) & 1 == 0)
    odd = np.where(is_even_and_inexact, np.nextafter(total, np.copysign(np.inf, error)), total)
    return odd.astype(np.float32)


def narrow_product_in_order(a, weights):
    total = np.zeros((len(a), weights.shape[1]), np.float32)
    n = weights.shape[1]
    piece = 2048 if n <= 2 or weights.size <= 7000 else 1024 if n <= 10 else 512
    cuts = range(piece, len(weights) - 15, piece)
    for start, end in zip([0, *cuts], [*cuts, len(weights)], strict=True):
        chains = np.zeros((len(a), 16, weights.shape[1]), np.float32)
        for k in range(start, end, 16):
            count = min(16, end - k)
            chains[:, -count:] = fma(a[:, k : k + count, None], weights[k : k + count], chains[:, -count:])
        for half in (8, 4, 2, 1):
            chains = chains[:, :half] + chains[:, half:]
        total += chains[:, 0]
    return total


def product_in_order(a, codes, scale, block):
    depth, weights = len(codes), wide(codes)
    scales = np.ones(codes.shape) if block is None else expand(scale, block, codes.shape)
    block_depth = max(depth, 1) if block is None else block_sizes(block, codes.shape)[0]
    narrow_from_depth = NARROW_FROM_DEPTH if codes.dtype.itemsize == 2 else WIDER_NARROW_FROM_DEPTH
    is_narrow = depth >= narrow_from_depth.get(codes.shape[1], np.inf)
    if is_narrow and block_depth >= depth:
        return narrow_product_in_order(a, weights) * scales[0].astype(np.float32)
    if is_narrow and block_depth % TUNED_BLOCK == 0:
        return narrow_product_in_order(a, (weights * scales).astype(np.float32))
    if 0 < depth <= MOST_PRESCALED_DEPTH or (block_depth < depth and block_depth % TUNED_BLOCK):
        weights, scales, block_depth = (weights * scales).astype(np.float32), np.ones(codes.shape), depth

    zeros = np.zeros((len(a), codes.shape[1]), np.float32)

    def add_segment(start, end, sums):
        chain = zeros
        for k in range(start, end):
            chain = fma(a[:, k, None], weights[k], chain)
        return fma(chain, scales[start], sums)

    total = zeros
    for start in range(0, depth, CHUNK):
        end = min(start + CHUNK, depth)
        cuts = [k for k in range(start + 1, end) if k % block_depth == 0]
        sums = zeros if cuts else total
        for segment in zip([start, *cuts], [*cuts, end], strict=True):
            sums = add_segment(*segment, sums)
        total = total + sums if cuts else sums
    return total


def epilogue_in_order(sums, alpha, beta, old, bias):
    result = sums * np.float32(alpha)
    if beta:
        result = fma(np.float32(alpha), sums, old) if beta == 1 else fma(np.float32(beta), old, result)
    return result if bias is None else result + bias
