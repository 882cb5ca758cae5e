"""The results as Markdown: a row of ratios for each goal, and a row of times for each shape."""

from collections.abc import Callable, Iterator
from statistics import geometric_mean, median
from typing import Any

from .cases import ADDING, BLOCKED, COLUMN_MAJOR, DOTS, E4M3, FP32_PEERS, OTHER_FP8

Row = dict[str, Any]


def shape_of(row: Row) -> str:
    return f"{row['m']}x{row['n']}x{row['k']}"


def fastest_fp32_peer(row: Row) -> str:
    peers = *FP32_PEERS, *COLUMN_MAJOR[1:], *ADDING[1:]
    return min((name for name in peers if name in row["us"]), key=row["us"].get)


def speedup(row: Row, name: str, other: str) -> float:
    """How many times faster `name` is than `other`, which may be "peer" for the fastest fp32 one."""
    return row["us"][fastest_fp32_peer(row) if other == "peer" else other] / row["us"][name]


def _llama(m: int) -> Callable[[Row], bool]:
    return lambda row: row["group"] == "Llama 7B" and row["m"] == m


def _smaller_models(m: int) -> Callable[[Row], bool]:
    return lambda row: row["group"] in ("GPT-2", "BERT-large") and row["m"] == m


def _group(name: str, fewest: int = 1, most: int = 10**9) -> Callable[[Row], bool]:
    return lambda row: row["group"] == name and fewest <= row["m"] <= most


def _beside_peers(fewest: int = 1) -> Callable[[Row], bool]:
    return lambda row: "torch" in row["us"] and row["group"] != "random" and row["m"] >= fewest


_TWO_AND_ONE = [(f"{name} threads=2", f"{name} threads=1") for name in ("fp32", E4M3)]

# What is compared, where, (ours, the other) pairs, and a factor for "read", which reads a byte per weight.
_GOALS = [
    ("e4m3fn, M=1, cold / read bandwidth", _llama(1), [(E4M3, "read")], 1),
    ("e4m3fn, M=1, cold / fastest fp32 peer", _llama(1), [(E4M3, "peer")], 1),
    ("e4m3fn, M=1, cold / FBGEMM fp16", _llama(1), [(E4M3, "FBGEMM fp16")], 1),
    ("e4m3fn, M=4, cold / fastest fp32 peer", _llama(4), [(E4M3, "peer")], 1),
    ("e4m3fn, M=16, cold / fastest fp32 peer", _llama(16), [(E4M3, "peer")], 1),
    ("e4m3fn, M=1, cold, GPT-2 and BERT / read bandwidth", _smaller_models(1), [(E4M3, "read")], 1),
    ("other fp8 types / e4m3fn", _group("types"), [(name, E4M3) for name in OTHER_FP8], 1),
    *((f"{name} blocks / per channel", _group("types"), [(name, E4M3)], 1) for name in BLOCKED),
    ("e4m3fn, activations of 2^10 / of 1", _group("types"), [("e4m3fn large a", E4M3)], 1),
    ("e4m3fn, activations of 2^30 / of 1", _group("types"), [("e4m3fn huge a", E4M3)], 1),
    *(
        (f"{name}, M=1, cold / read bandwidth", _group("types", 1, 1), [(name, "read")], 2)
        for name in ("fp16", "bf16")
    ),
    ("fp32 / fastest fp32 peer, listed shapes", _beside_peers(), [("fp32", "peer")], 1),
    ("fp32 / fastest fp32 peer, random shapes", _group("random"), [("fp32", "peer")], 1),
    ("fp32, column-major a / NumPy", _group("column-major"), [(COLUMN_MAJOR[0], "peer")], 1),
    ("fp32, adding to out / SciPy's sgemm", _group("adding"), [(ADDING[0], "peer")], 1),
    ("fp32, M=512, model layers / FMA peak", _beside_peers(512), [("fp32", "peak")], 1),
    ("e4m3fn, M of 64 and more / our fp32", _beside_peers(64), [(E4M3, "fp32")], 1),
    ("e4m3fn, random tall shapes / our fp32", _group("random tall"), [(E4M3, "fp32")], 1),
    *(
        (f"{name} blocks, random tall shapes / per channel", _group("random tall"), [(name, E4M3)], 1)
        for name in BLOCKED
    ),
    *(
        (
            f"bfloat16 precision, {dtype} in and out, {shapes} / oneDNN bf16",
            applies,
            [(name, "oneDNN bf16")],
            1,
        )
        for shapes, applies in [
            ("M of 64 and more", _beside_peers(64)),
            ("random tall shapes", _group("random tall")),
        ]
        for dtype, name in DOTS.items()
    ),
    ("a whole call at 1x64x64 / np.matmul", _group("call"), [("fp32", "NumPy"), (E4M3, "NumPy")], 1),
    ("bias and gelu / plain product", _group("fused"), [(f"{n} bias gelu", n) for n in ("fp32", E4M3)], 1),
    (
        "two threads / one, compute-bound",
        _group("threads"),
        _TWO_AND_ONE,
        1,
    ),
    ("two threads / one, bare FMA loops", _group("threads"), [("peak 2 threads", "peak")], 1),
    (
        "two threads / one, the rest",
        _group("threads small"),
        _TWO_AND_ONE,
        1,
    ),
]


def _ratio_line(title: str, ratios: list[tuple[float, str]]) -> str:
    lowest, where = min(ratios)
    return f"| {title} | {geometric_mean(r for r, _ in ratios):.2f} | {lowest:.2f} | {where} |"


def _goal_lines(rows: list[Row]) -> Iterator[str]:
    yield "| Speed ratio | Geometric mean | Lowest | Where lowest |\n|---|---|---|---|"
    for title, applies, pairs, factor in _GOALS:
        ratios = [
            (factor * speedup(row, ours, other), f"{shape_of(row)} {ours}")
            for row in filter(applies, rows)
            for ours, other in pairs
            if ours in row["us"] and other in (*row["us"], "peer")
        ]
        if ratios:
            yield _ratio_line(title, ratios)


def _conversion_lines(rows: list[Row]) -> Iterator[str]:
    for group in dict.fromkeys(row["group"] for row in rows):
        for name in ("cast", "pack C", "pack F"):
            ratios = [
                (speedup(row, name, "astype"), f"N={row['n']}, K={row['k']}")
                for row in rows
                if row["group"] == group
            ]
            yield _ratio_line(f"{name}, {group} / ml_dtypes' astype", ratios)


def _shape_lines(rows: list[Row]) -> Iterator[str]:
    columns = ("FBGEMM fp16", "NumKong fp8", "fp32", E4M3)
    yield "| Group | M x N x K | Fastest fp32 peer | FBGEMM fp16 | NumKong | Our fp32 | Our e4m3fn | Ratio |"
    yield "|---" * 8 + "|"
    for row in filter(_beside_peers(), rows):
        peer, times = fastest_fp32_peer(row), row["us"]
        cells = [
            f"{times[name]:.{int(times[name] < 100)}f}" if name in times else "" for name in (peer, *columns)
        ]
        cells[0] += f" {peer}"
        ratio = speedup(row, "fp32", "peer")
        yield f"| {row['group']} | {shape_of(row)} | {' | '.join(cells)} | {ratio:.2f} |"


def _limit_lines(rows: list[Row]) -> Iterator[str]:
    if rates := [row["n"] * row["k"] / row["us"]["read"] for row in rows if "read" in row["us"]]:
        yield f"Read bandwidth: {median(rates) / 1e3:.1f} GB/s."
    if rates := [
        2 * row["m"] * row["n"] * row["k"] / row["us"]["peak"] for row in rows if "peak" in row["us"]
    ]:
        yield f"FMA peak: {median(rates) / 1e3:.0f} GFLOP/s."


def markdown(results: dict[str, Any]) -> str:
    rows = results["cases"]
    lines = [f"{results['cpu']}, {results['isa']}; OpenBLAS kernel {results['blas']}; {results['versions']}."]
    lines += [*_limit_lines(rows), "", *_goal_lines(rows), *_conversion_lines(results["conversions"])]
    if memory := results["memory"]:
        lines.append(
            f"\nnbytes is at most {memory['nbytes_ratio']:.4f} times codes plus scales. "
            f"Packing's temporary arrays are {memory['temporary_share']:.2%} of a float32 copy."
        )
    return "\n".join([*lines, "", "Microseconds for a call:", "", *_shape_lines(rows)])
