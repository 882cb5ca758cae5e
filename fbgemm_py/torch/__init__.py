"""Packed layers for PyTorch models. Needs the `torch` extra."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError("fbgemm_py.torch needs PyTorch; install fbgemm_py[torch]", name="torch")

from ._layers import PackedLinear
from ._pack_model import pack_model
from ._pretrained import from_pretrained

__all__ = ["PackedLinear", "from_pretrained", "pack_model"]
