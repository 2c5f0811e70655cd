"""The `optim` command: arguments and output only."""

import os
import sys
from collections.abc import Sequence

from .arguments import parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    from . import commands

    try:
        getattr(commands, arguments.command)(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        print("optim: interrupted", file=sys.stderr)
        return 130
    except (OSError, ValueError, TypeError, MemoryError, ArithmeticError, RuntimeError) as error:
        print("optim: error:", *(str(error) or repr(error)).splitlines(), file=sys.stderr)
        return 1
    return 0
