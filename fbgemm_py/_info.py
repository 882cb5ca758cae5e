"""Print the version, CPU, kernel sets and threads."""

import argparse
import platform

from . import __version__, _kernels
from ._runtime import available_isas, get_isa, get_num_threads


def cpu_name() -> str:
    return _kernels.cpu_name() or platform.processor() or platform.machine()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(args: argparse.Namespace) -> None:
    print(f"fbgemm_py    {__version__}")
    print(f"CPU          {cpu_name()}")
    print(f"kernel sets  {', '.join(available_isas())} (using {get_isa()})")
    print(f"threads      {get_num_threads()}")
