"""Running products on torch's own threads.

torch's OpenMP workers spin for milliseconds after each parallel operation, so a second pool would have
to share cores with them. Where its runtime can be reached, our tiles run on those workers instead.
"""

import ctypes
import os
import sys

import torch


def _find_launcher() -> int:
    if sys.platform != "linux" or not torch.backends.openmp.is_available():  # type: ignore[no-untyped-call]
        return 0
    # A look-up through torch's extension finds the runtime that it links, whichever others are loaded.
    function = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return 0 if function is None else ctypes.cast(function, ctypes.c_void_p).value or 0


def _use_own_pool() -> None:
    global launcher
    launcher = 0


# The address of GOMP_parallel, or 0 for our own pool.
launcher = _find_launcher()
if launcher and sys.platform == "linux":
    os.register_at_fork(after_in_child=_use_own_pool)  # OpenMP hangs in a forked child; our pool restarts
