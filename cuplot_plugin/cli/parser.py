"""The arguments of every command."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from typing import Any

from cuplot_plugin.base.paths import user_path
from cuplot_plugin.cli import commands
from cuplot_plugin.version import __version__

_CONFIG = "a config, yours or a shipped one"
_DEFAULT = "default: %(default)s"


def build_parser() -> ArgumentParser:
    """Return the parser. It leaves a command's KEY VALUE overrides as unknown arguments."""
    parser = ArgumentParser(prog="cuplot", description="Test-time adaptation with CUPLOT.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(command: Callable[[Namespace], int | None], usage: str = "") -> ArgumentParser:
        """Add a command, whose docstring is its help. One with a `usage` takes overrides."""
        own = subparsers.add_parser(
            command.__name__, help=command.__doc__, description=command.__doc__
        )
        own.set_defaults(command=command)
        if usage:
            own.usage = f"%(prog)s {usage} [KEY VALUE ...]"
            own.epilog = "KEY VALUE pairs override the file: OPTIM.LR 1e-4 CORRUPTION.TYPE fog,snow"
            own.set_defaults(overrides=[])
        return own

    run = add(commands.run, "--cfg FILE [--rerun]")
    run.add_argument("--cfg", required=True, metavar="FILE", help=_CONFIG)
    _add_flag(run, "--rerun", "start again, even if it has finished")
    add(commands.demo).add_argument("--out", type=user_path, default="output/demo", help=_DEFAULT)
    _add_check(add(commands.check, "IMAGES --out DIR [options]"))
    _add_predict(add(commands.predict, "IMAGES --out FILE.csv [options]"))
    _add_corrupt(add(commands.corrupt))
    train = add(commands.train, "--cfg FILE")
    train.add_argument("--cfg", required=True, metavar="FILE", help=_CONFIG)
    _add_tune(add(commands.tune, "--cfg FILE [--cfg FILE ...] --out FOLDER [options]"))
    _add_sweep(add(commands.sweep, "STUDY [options]"))
    _add_report(add(commands.report))
    submit = add(commands.submit)
    _add_records(submit)
    _add_flag(submit, "--unofficial", "if they break the protocol, mark the bundle so")
    return parser


def _add_check(parser: ArgumentParser) -> None:
    add = parser.add_argument
    _add_images(parser, "read at any depth")
    add("--out", type=user_path, required=True, metavar="DIR", help="for its files")
    meaning = "a further candidate; the first may name the model"
    add("--cfg", action="append", default=[], metavar="FILE", help=meaning)
    _add_file(parser, "--labels", "the to_label.csv of the check in DIR, filled in")
    add("--limit", type=_count, default=2000, metavar="N", help=f"images at most; {_DEFAULT}")


def _add_predict(parser: ArgumentParser) -> None:
    add = parser.add_argument
    _add_images(parser, "a folder, one image, or with --keep-order a video")
    add("--cfg", default="folder/cuplot_auto.yaml", metavar="FILE", help=f"{_CONFIG}; {_DEFAULT}")
    add("--out", type=user_path, required=True, metavar="FILE", help="the CSV to write")
    _add_file(parser, "--load-state", "carry on from this state")
    _add_file(parser, "--save-state", "save the adapted state here")
    _add_file(parser, "--export", "write the adapted model, as .onnx or .pt2")


def _add_corrupt(parser: ArgumentParser) -> None:
    add = parser.add_argument
    meaning = "class folders, an .npz of images and labels, or cifar10 or cifar100 for its test set"
    add("images", type=user_path, help=meaning)
    add("--out", type=user_path, required=True, help="such as data/CIFAR-100-C")
    add("--corruptions", nargs="+", metavar="NAME", help="default: all 19")
    add("--severities", nargs="+", type=_severities, metavar="1-5", help="default: all five")
    add("--seed", type=int, default=0, help=_DEFAULT)
    meaning = f"scale larger images down to this shorter side; 0 scales none; {_DEFAULT}"
    add("--side", type=int, default=224, help=meaning)
    add("--constants", choices=("cifar", "imagenet"), help="default: imagenet from 96 px on")
    add("--format", choices=("jpeg", "png"), help="default: jpeg with ImageNet-C's constants")
    meaning = "label numbered class folders by their number, or by their rank as ImageFolder does"
    add("--class-order", choices=("number", "text"), default="", help=meaning)


def _add_tune(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--cfg", action="append", required=True, metavar="FILE", help=_CONFIG)
    add("--out", type=user_path, metavar="FOLDER", help="for the tuned configs")
    add("--trials", type=_count, default=8, help=f"for each config; {_DEFAULT}")
    meaning = "default: held-out corruptions, or else source validation data"
    add("--on", choices=("held_out", "validation", "oracle"), help=meaning)
    meaning = (
        "also try an input filter, training the first convolutions even if the method freezes "
        "them, and no momentum; results are then labelled `+ filter + early convs`"
    )
    _add_flag(parser, "--recipe", meaning)
    _add_flag(parser, "--dry-run", "print the trials, and run nothing")
    _add_launching(parser)


def _add_sweep(parser: ArgumentParser) -> None:
    parser.add_argument("study", metavar="STUDY", help="a study file, yours or a shipped one")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--dry-run", action="store_true", help="check the names, and list the work")
    add("--status", action="store_true", help="say how far each job has got")
    add("--detach", action="store_true", help="submit to Slurm, and do not wait")
    add("--bundle", action="store_true", help="end with `submit --unofficial`")
    _add_metric(parser)
    _add_launching(parser)


def _add_report(parser: ArgumentParser) -> None:
    _add_records(parser)
    _add_metric(parser)
    meaning = "what to test against: a method, or a row's label or number; default: cuplot"
    parser.add_argument("--reference", help=meaning)
    meaning = "a row whose features to draw, named likewise; may be repeated; default: the last 3"
    parser.add_argument("--features", action="append", metavar="ROW", help=meaning)


def _add_metric(parser: ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    meaning = "accuracy, ece, nll, balanced_error, clean_error or path/file.py:function"
    add("--metric", default="error", help=f"what the tables show: {meaning}; {_DEFAULT}")
    shorthand: Any = {"action": "store_const", "const": "accuracy", "dest": "metric"}
    add("--accuracy", help="the same as --metric accuracy", **shorthand)


def _add_images(parser: ArgumentParser, meaning: str) -> None:
    parser.add_argument("images", metavar="IMAGES", type=user_path, help=meaning)
    _add_file(parser, "--names", "a text file with a class name on each line")
    meaning = (
        "a few hundred of the model's usual images, best in class folders; default: any that its "
        "checkpoint describes"
    )
    parser.add_argument("--reference", type=user_path, metavar="DIR", help=meaning)
    meaning = "for a time series, in which neighbours tend to share a class; default: a shuffle"
    _add_flag(parser, "--keep-order", meaning)
    _add_flag(parser, "--skip-unreadable", "list such files, and go on without them")


def _add_launching(parser: ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--jobs", type=_count, default=0, help="at once; default: one for each GPU")
    add("--slurm", action="store_true", help="with overrides like slurm.time 60")
    _add_flag(parser, "--rerun", "start again, also finished jobs")


def _add_records(parser: ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=user_path, help="folders with runs in them")
    parser.add_argument("--out", type=user_path, help="default: the first of the folders")


def _add_flag(parser: ArgumentParser, name: str, meaning: str) -> None:
    parser.add_argument(name, action="store_true", help=meaning)


def _add_file(parser: ArgumentParser, name: str, meaning: str) -> None:
    parser.add_argument(name, type=user_path, metavar="FILE", help=meaning)


def _count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 1_000_000:
        raise ArgumentTypeError(f"{text!r} is no count. Give a whole number from 1.")
    return int(text)


def _severities(text: str) -> list[int]:
    if not set(text.split(",")) <= set("12345"):
        raise ArgumentTypeError(f"{text!r} is no severity. Give numbers from 1 to 5.")
    return [int(word) for word in text.split(",")]
