"""One picture: everyone's speed on a 4096x4096 layer, as a multiple of the fastest fp32 peer's."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from .report import speedup

_BARS = {  # label: (contenders, of which the fastest counts; colour)
    "fbgemm_py fp8": (["e4m3fn"], "#c2410c"),
    "fbgemm_py fp32": (["fp32"], "#fb923c"),
    "FBGEMM fp16": (["FBGEMM fp16"], "#64748b"),
    "oneDNN bf16": (["oneDNN bf16"], "#64748b"),
    "NumKong fp8": (["NumKong fp8"], "#64748b"),
    "ONNX Runtime fp32": (["ONNX Runtime"], "#b6c0cd"),
    "oneDNN fp32": (["oneDNN"], "#b6c0cd"),
    "torch fp32": (["torch", "torch packed"], "#b6c0cd"),
    "NumPy fp32": (["NumPy", "NumPy (N, K)"], "#b6c0cd"),
}


def draw(results: dict[str, Any], path: Path) -> None:
    rows = [row for row in results["cases"] if row["n"] == row["k"] == 4096 and "torch" in row["us"]]
    if not rows:
        return
    bars = {label: bar for label, bar in _BARS.items() if bar[0][0] in rows[0]["us"]}
    figure = Figure(figsize=(11, 3.4), dpi=110, layout="constrained")
    for axes, row in zip(
        figure.subplots(1, len(rows), sharex=True, sharey=True, squeeze=False)[0], rows, strict=True
    ):
        ratios = [max(speedup(row, n, "peer") for n in names if n in row["us"]) for names, _ in bars.values()]
        drawn = axes.barh(list(bars), ratios, color=[colour for _, colour in bars.values()])
        axes.bar_label(drawn, fmt="%.2f", padding=3, fontsize=9)
        axes.set(title=f"M = {row['m']}", xticks=[], ylim=(len(bars) - 0.4, -0.6))
        axes.margins(x=0.25)
        axes.tick_params(left=False)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("M rows times a 4096 x 4096 layer: speed relative to the fastest fp32 peer")
    figure.supxlabel(f"Longer is faster. One thread, {results['cpu']}, {results['isa']} kernels.", fontsize=9)
    figure.savefig(path)
