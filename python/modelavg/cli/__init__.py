"""The command line. Nothing heavy is imported until the arguments have been read."""

import io
import os
import sys
import warnings

from modelavg.cli.arguments import parser
from modelavg.errors import ModelAvgError


def main(argv: list[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    arguments = parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        # The commands need NumPy and pandas, which are slow to import.
        from modelavg.cli import commands

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(
                f"modelavg: {message}", file=sys.stderr
            )
            getattr(commands, arguments.command)(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ModelAvgError, OSError, MemoryError, UnicodeError) as error:
        print(f"modelavg: error: {error or 'out of memory'}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
