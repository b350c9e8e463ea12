"""The command line."""

import os
import sys
import warnings
from collections.abc import Sequence

from cuplot_plugin.base.errors import InputError, explanation, is_out_of_memory
from cuplot_plugin.base.user_code import forget_files
from cuplot_plugin.cli.parser import build_parser

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return 2 for a mistake in its input, 1 if a job failed, and else 0.

    Args:
        argv: The words after `cuplot`. The default is the process's own.

    Example:
        >>> main(["run", "--cfg", "cifar100_c/tent.yaml", "OPTIM.LR", "1e-4"])
    """
    parser = build_parser()
    args, rest = parser.parse_known_args(argv)
    if unexpected := [word for word in rest if "overrides" not in args or word.startswith("--")]:
        parser.error(f"unrecognized arguments: {' '.join(unexpected)}")
    args.overrides = rest
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    forget_files()
    try:
        status = args.command(args) or 0
        sys.stdout.flush()  # A closed pipe then shows here, and not while Python exits.
        return status
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # The buffer goes there.
        return 141  # A shell reports SIGPIPE so.
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    except Exception as error:
        if not (isinstance(error, InputError | OSError) or is_out_of_memory(error)):
            raise
        print(f"error: {explanation(error)}", file=sys.stderr)
        return 2
