"""The command line. Each command imports what it needs, so that --help answers at once."""

import argparse
import sys
import warnings
from collections.abc import Sequence

from cuplot_plugin import _commands
from cuplot_plugin._errors import InputError, explanation, is_out_of_memory
from cuplot_plugin._paths import user_path
from cuplot_plugin._version import __version__

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The exit status is 2 for a mistake in its input, and 1 if a job failed."""
    parser = _parser()
    arguments, left = parser.parse_known_args(argv)
    if unexpected := [word for word in left if "overrides" not in arguments or word[:2] == "--"]:
        parser.error(f"unrecognized arguments: {' '.join(unexpected)}")
    arguments.overrides = left
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        return arguments.command(arguments) or 0
    except Exception as error:
        if not (isinstance(error, InputError | OSError) or is_out_of_memory(error)):
            raise
        print(f"error: {explanation(error)}", file=sys.stderr)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="cuplot", description="Test-time adaptation with CUPLOT.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, summary: str, usage: str = "") -> argparse.ArgumentParser:
        """One with a `usage` takes overrides."""
        own = commands.add_parser(name, help=summary, description=summary)
        own.set_defaults(command=getattr(_commands, name))
        if usage:
            own.usage = f"%(prog)s {usage} [KEY VALUE ...]"
            own.epilog = "KEY VALUE pairs override the file: OPTIM.LR 1e-4 CORRUPTION.TYPE fog,snow"
            own.set_defaults(overrides=[])
        return own

    run = command("run", "adapt a model to a stream, and record its errors", "--cfg FILE [--rerun]")
    _add_config(run)
    run.add_argument("--rerun", action="store_true", help="start again, even if it has finished")

    demo = command("demo", "compare three methods on digits, with no download")
    demo.add_argument("--out", type=user_path, default="output/demo", help="default: %(default)s")

    predict = command(
        "predict",
        "adapt to a folder of unlabelled images, and write their classes",
        "IMAGES --cfg FILE --out FILE.csv [options]",
    )
    predict.add_argument("images", metavar="IMAGES", type=user_path, help="read at any depth")
    _add_config(predict)
    for flag, meaning in (
        ("--out", "the CSV to write"),
        ("--names", "a text file with a class name on each line"),
        ("--load-state", "carry on from this state"),
        ("--save-state", "save the adapted state here"),
    ):
        required = flag == "--out"
        predict.add_argument(flag, type=user_path, required=required, metavar="FILE", help=meaning)
    predict.add_argument(
        "--keep-order", action="store_true", help="for a time series; default: a seeded shuffle"
    )

    corrupt = command("corrupt", "write CIFAR-C's or ImageNet-C's corruptions of clean images")
    corrupt.add_argument(
        "images",
        type=user_path,
        help="class folders, an .npz of images and labels, or cifar10 or cifar100 for its test set",
    )
    corrupt.add_argument("--out", type=user_path, required=True, help="such as data/CIFAR-100-C")
    corrupt.add_argument("--corruptions", nargs="+", metavar="NAME", help="default: all 19")
    corrupt.add_argument(
        "--severities", nargs="+", type=_severities, metavar="1-5", help="default: all five"
    )
    corrupt.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    corrupt.add_argument(
        "--side",
        type=int,
        default=224,
        help="scale larger images down to this shorter side; 0 scales none; default: %(default)s",
    )
    corrupt.add_argument(
        "--constants", choices=("cifar", "imagenet"), help="default: imagenet from 96 px on"
    )

    train = command("train", "train a config's source model", "--cfg FILE")
    _add_config(train)

    tune = command(
        "tune",
        "choose settings away from the test stream",
        "--cfg FILE [--cfg FILE ...] --out FOLDER [options]",
    )
    _add_config(tune, "append")
    tune.add_argument("--out", type=user_path, required=True, help="the folder for tuned configs")
    tune.add_argument("--trials", type=_count, default=8, help="for each; default: %(default)s")
    tune.add_argument(
        "--on",
        choices=("held_out", "validation", "oracle"),
        help="default: held-out corruptions, or else source validation data",
    )
    _add_where(tune)

    sweep = command("sweep", "run a study, and report it", "STUDY [options]")
    sweep.add_argument("study", metavar="STUDY", help="a study file, yours or a shipped one")
    look = sweep.add_mutually_exclusive_group()
    look.add_argument("--dry-run", action="store_true", help="check the names, and list the work")
    look.add_argument("--status", action="store_true", help="say how far each job has got")
    look.add_argument("--detach", action="store_true", help="submit to Slurm, and do not wait")
    look.add_argument("--bundle", action="store_true", help="end with `submit --unofficial`")
    _add_where(sweep)

    report = command("report", "make tables and plots from records")
    _add_records(report)
    report.add_argument("--accuracy", action="store_true", help="instead of error")
    report.add_argument(
        "--reference",
        help="what to test against: a method, or a row's label or number; default: cuplot",
    )

    submit = command("submit", "check records, and bundle them for the leaderboard")
    _add_records(submit)
    submit.add_argument(
        "--unofficial", action="store_true", help="if they break the protocol, mark the bundle so"
    )
    return parser


def _add_config(command: argparse.ArgumentParser, action: str = "store") -> None:
    meaning = "a config, yours or a shipped one"
    command.add_argument("--cfg", action=action, required=True, metavar="FILE", help=meaning)


def _add_where(command: argparse.ArgumentParser) -> None:
    where = command.add_mutually_exclusive_group()
    where.add_argument("--jobs", type=_count, default=0, help="at once; default: one for each GPU")
    where.add_argument("--slurm", action="store_true", help="with overrides like slurm.time 60")


def _add_records(command: argparse.ArgumentParser) -> None:
    command.add_argument("paths", nargs="+", type=user_path, help="folders with runs in them")
    command.add_argument("--out", type=user_path, help="default: the first of the folders")


def _severities(text: str) -> list[int]:
    if not set(words := text.split(",")) <= set("12345"):
        raise argparse.ArgumentTypeError(f"{text!r} is no severity. Give numbers from 1 to 5.")
    return [*map(int, words)]


def _count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 1_000_000:
        raise argparse.ArgumentTypeError(f"{text!r} is no count. Give a whole number from 1.")
    return int(text)
