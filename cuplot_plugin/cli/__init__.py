"""The command line. Each command's file imports its needs late, so that --help answers at once."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence

from cuplot_plugin.base.errors import InputError, explanation, is_out_of_memory
from cuplot_plugin.base.user_code import forget_files
from cuplot_plugin.cli import check, corrupt, demo, predict, report, run, submit, sweep, train, tune
from cuplot_plugin.version import __version__

__all__ = ["main"]

_COMMANDS = (run, demo, check, predict, corrupt, train, tune, sweep, report, submit)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The exit status is 2 for a mistake in its input, and 1 if a job failed."""
    parser = build_parser()
    arguments, left = parser.parse_known_args(argv)
    if unexpected := [word for word in left if "overrides" not in arguments or word[:2] == "--"]:
        parser.error(f"unrecognized arguments: {' '.join(unexpected)}")
    arguments.overrides = left
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    forget_files()
    try:
        status = arguments.command(arguments) or 0
        print(end="", flush=True)  # so that a closed pipe shows here, and not as Python exits
        return status
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        with open(os.devnull, "w") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), sys.stdout.fileno())  # for what is still in the buffer
        return 141  # as a shell reports SIGPIPE
    except Exception as error:
        if not (isinstance(error, InputError | OSError) or is_out_of_memory(error)):
            raise
        print(f"error: {explanation(error)}", file=sys.stderr)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 2


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="cuplot", description="Test-time adaptation with CUPLOT.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in _COMMANDS:
        name = command.__name__.rpartition(".")[2]
        own = commands.add_parser(name, help=command.SUMMARY, description=command.SUMMARY)
        own.set_defaults(command=command.execute)
        if command.USAGE:  # it takes overrides
            own.usage = f"%(prog)s {command.USAGE} [KEY VALUE ...]"
            own.epilog = "KEY VALUE pairs override the file: OPTIM.LR 1e-4 CORRUPTION.TYPE fog,snow"
            own.set_defaults(overrides=[])
        command.add_arguments(own)
    return parser
