"""The `fbgemm-py` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

from . import __version__, _bench, _info, _quantize_command

_COMMANDS = {"info": _info, "bench": _bench, "quantize": _quantize_command}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="fbgemm-py", description="Packed fp32, fp16, bf16 and fp8 GEMM on a CPU.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        summary = (module.__doc__ or "").partition("\n")[0]
        module.add_arguments(commands.add_parser(name, help=summary, description=summary))
    args = parser.parse_args(argv)
    try:
        _COMMANDS[args.command].run(args)
    except (OSError, ValueError, TypeError, MemoryError, ImportError) as error:
        print(f"fbgemm-py: error: {' '.join(str(error).split()) or type(error).__name__}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
