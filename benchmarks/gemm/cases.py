"""The shapes, and who is timed on each."""

import math
import random
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

E4M3 = "e4m3fn"
FP32_PEERS = ("NumPy", "NumPy (N, K)", "torch", "torch packed", "oneDNN", "ONNX Runtime")
NARROW_PEERS = ("FBGEMM fp16", "oneDNN bf16", "NumKong fp8")
DOTS = {"float32": "bf16 dot", "bfloat16": "bf16 dot, bf16 in and out"}  # by the type of `a` and the result
EVERYONE = (*FP32_PEERS, *NARROW_PEERS, "fp32", E4M3, *DOTS.values())
OTHER_FP8 = ("e5m2", "e4m3fnuz", "e5m2fnuz", "e4m3b11fnuz")
# Other forms of the call: ours, and then its peers.
COLUMN_MAJOR = tuple(f"{name}, column-major a" for name in ("fp32", "NumPy", "NumPy (N, K)"))
ADDING = tuple(f"{name}, adding" for name in ("fp32", "SciPy", "SciPy (N, K)"))
BLOCKED = ("e4m3fn 128x128", "e4m3fn 32x1")


class Case(NamedTuple):
    group: str
    m: int
    n: int
    k: int
    contenders: tuple[str, ...] = EVERYONE
    cold: bool = False

    @property
    def shape(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"


_LAYERS = {  # (N, K)
    "GPT-2": [(2304, 768), (768, 768), (3072, 768), (768, 3072)],
    "BERT-large": [(1024, 1024), (4096, 1024), (1024, 4096)],
    "Llama 7B": [(4096, 4096), (11008, 4096), (4096, 11008)],
}
_AWKWARD = {
    "narrow": [(512, 1, 1024), (256, 4, 1024), (256, 10, 512), (512, 32, 1024), (1, 32, 4096)],
    "short": [(512, 512, 8), (256, 1024, 32), (1024, 256, 64), (1, 4096, 32)],
    "odd": [(3, 127, 129), (7, 1001, 333), (37, 515, 1023), (131, 257, 769)],
}
_ROWS = (1, 4, 16, 64, 512)
_TYPES = (E4M3, *OTHER_FP8, *BLOCKED, "e4m3fn large a", "e4m3fn huge a", "fp16", "bf16", "fp32", "read")
_TALL = ("oneDNN bf16", *DOTS.values(), "fp32", E4M3, *BLOCKED)
_FUSED = ("fp32", "fp32 bias gelu", E4M3, "e4m3fn bias gelu")
_THREADED = tuple(f"{name} threads={count}" for name in ("fp32", E4M3) for count in (1, 2))


def _random_shapes(fewest_rows: int = 1) -> Iterator[tuple[int, int, int]]:
    """Sizes that nobody chose: log-uniform, with 10^4 to 4 * 10^8 multiplications."""
    draw = random.Random(0)
    while True:
        m, n, k = (int(math.exp(draw.uniform(0, math.log(most)))) for most in (2048, 8192, 8192))
        if m >= fewest_rows and 1e4 <= m * n * k <= 4e8:
            yield m, n, k


def _random_matrices() -> Iterator[tuple[int, int]]:
    """(N, K): log-uniform, with 10^4 to 2 * 10^7 elements."""
    draw = random.Random(0)
    while True:
        n, k = (int(math.exp(draw.uniform(0, math.log(8192)))) for _ in range(2))
        if 1e4 <= n * k <= 2e7:
            yield n, k


CONVERSIONS = [("4096x4096", 4096, 4096), *(("random", *shape) for shape in islice(_random_matrices(), 30))]

CASES = [
    *(Case("512x512", m, 512, 512) for m in (1, 2, 4, 8, 16, 32, 64, 128)),
    *(
        Case(model, m, n, k, (*EVERYONE, "read" if m == 1 else "peak"), cold=m <= 64)
        for model, layers in _LAYERS.items()
        for n, k in layers
        for m in _ROWS
    ),
    *(Case("types", m, 4096, 4096, _TYPES, cold=m <= 64) for m in _ROWS),
    *(Case(group, *shape) for group, shapes in _AWKWARD.items() for shape in shapes),
    *(Case("random", *shape, (*FP32_PEERS, "fp32")) for shape in islice(_random_shapes(), 80)),
    *(Case("random tall", *shape, _TALL) for shape in islice(_random_shapes(64), 40)),
    *(Case("column-major", *shape, COLUMN_MAJOR) for shape in islice(_random_shapes(2), 40)),
    *(Case("adding", *shape, ADDING) for shape in islice(_random_shapes(), 40)),
    Case("call", 1, 64, 64, ("NumPy", "fp32", E4M3)),
    *(Case("fused", m, 3072, 768, _FUSED) for m in (1, 16, 128)),
    *(
        Case("threads", *shape, (*_THREADED, "peak", "peak 2 threads"))
        for shape in [(512, 2048, 2048), (128, 3072, 768), (4096, 64, 1024)]
    ),
    *(
        Case("threads small", *shape, _THREADED)
        for shape in [(1, 256, 256), (1, 512, 512), (4, 768, 768), (32, 128, 256), (512, 512, 8)]
    ),
    Case("threads small", 1, 4096, 4096, _THREADED, cold=True),
]
