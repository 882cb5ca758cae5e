import ctypes
from pathlib import Path

_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18


def system_allows_amx():
    """Asks Linux. Call it only where `amx_bf16` is available; if the CPU lacks AMX, the build emulates it."""
    if "amx_tile" not in Path("/proc/cpuinfo").read_text():
        return True
    arguments = map(ctypes.c_long, (_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA))
    return ctypes.CDLL(None).syscall(*arguments) == 0
