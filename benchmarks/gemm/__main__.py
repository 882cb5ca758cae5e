"""Time packed_gemm beside its peers, and write the results as JSON and as a plot."""

import argparse
import json
import os
from pathlib import Path

_BLAS_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_HELD_TO_AVX2 = {
    "FBGEMM_PY_ISA": "avx2",
    "OPENBLAS_CORETYPE": "Haswell",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gemm", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("build/benchmark"), help="folder for the results")
    parser.add_argument("--only", metavar="REGEX", default="", help="run the cases whose group:shape matches")
    parser.add_argument("--seconds", type=float, default=1.0, help="least time spent on each case")
    parser.add_argument(
        "--avx2", action="store_true", help="hold everyone to AVX2; leave out those who can't be"
    )
    args = parser.parse_args()

    # The libraries read these as they load, so they are imported afterwards.
    os.environ.pop("OPENBLAS_CORETYPE", None)
    os.environ.pop("OPENBLAS_L2_SIZE", None)
    os.environ.update(dict.fromkeys(_BLAS_THREADS, "1") | (_HELD_TO_AVX2 if args.avx2 else {}))
    from .measure import measure
    from .plot import draw
    from .report import markdown

    results = measure(args.only, args.seconds, args.avx2)
    args.output.mkdir(parents=True, exist_ok=True)
    (args.output / "results.json").write_text(json.dumps(results, indent=1))
    draw(results, args.output / "speed.png")
    print(markdown(results))
    print(f"\nThe JSON and the plot are in {args.output}")


main()
