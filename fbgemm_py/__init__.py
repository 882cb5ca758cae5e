"""Pack a weight matrix once, in fp32, fp16, bf16 or fp8, and multiply by it quickly on a CPU."""

from importlib.util import find_spec as _find_spec

__version__ = "0.1.0"

if _find_spec("fbgemm_py._kernels") is None:
    raise ImportError(
        f"fbgemm_py was imported from {__path__[0]}, where its C extension is not built. "
        "Run `pip install -e .` in the checkout, or start Python in another folder to use an installed copy."
    )

from . import _threadpoolctl
from ._cast import cast
from ._files.checkpoint import load, save
from ._gemm import packed_gemm
from ._matrix import PackedMatrix
from ._pack import pack, pack_quantized, quantize
from ._runtime import available_isas, get_isa, get_num_threads, set_isa, set_num_threads

__all__ = [
    "PackedMatrix",
    "__version__",
    "available_isas",
    "cast",
    "get_isa",
    "get_num_threads",
    "load",
    "pack",
    "pack_quantized",
    "packed_gemm",
    "quantize",
    "save",
    "set_isa",
    "set_num_threads",
]

_threadpoolctl.register()
