"""The `optim` command: arguments and output only."""

import os
import sys
from collections.abc import Sequence

from . import commands
from .arguments import parser

_INTERRUPTED, _BROKEN_PIPE = 130, 141  # what shells report for SIGINT and SIGPIPE


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    command = {"train": commands.train, "predict": commands.predict}[arguments.command]
    try:
        command(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except KeyboardInterrupt:
        print("optim: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except (OSError, ValueError, TypeError, MemoryError, ArithmeticError, RuntimeError) as error:
        print("optim: error:", *(str(error) or repr(error)).splitlines(), file=sys.stderr)
        return 1
    return 0
