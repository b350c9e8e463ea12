"""The arguments that several commands take."""

import argparse
from pathlib import Path

from cuplot_plugin.base.paths import user_path


def add_config(
    command: argparse.ArgumentParser, action: str = "store", default: str | None = None
) -> None:
    meaning = "a config, yours or a shipped one" + f"; default: {default}" * bool(default)
    command.add_argument(
        "--cfg", action=action, required=not default, default=default, metavar="FILE", help=meaning
    )


def add_feeding(command: argparse.ArgumentParser) -> None:
    for flag, meaning in (
        ("--keep-order", "for a time series; default: a seeded shuffle"),
        ("--skip-unreadable", "list such files, and go on without them"),
    ):
        command.add_argument(flag, action="store_true", help=meaning)


def add_where(command: argparse.ArgumentParser) -> None:
    where = command.add_mutually_exclusive_group()
    where.add_argument("--jobs", type=count, default=0, help="at once; default: one for each GPU")
    where.add_argument("--slurm", action="store_true", help="with overrides like slurm.time 60")
    command.add_argument("--rerun", action="store_true", help="start again, also finished jobs")


def add_records(command: argparse.ArgumentParser) -> None:
    command.add_argument("paths", nargs="+", type=user_path, help="folders with runs in them")
    command.add_argument("--out", type=user_path, help="default: the first of the folders")


def out_folder(arguments: argparse.Namespace) -> Path:
    first: Path = arguments.paths[0]
    return arguments.out or (first.parent if first.is_file() else first)


def count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 1_000_000:
        raise argparse.ArgumentTypeError(f"{text!r} is no count. Give a whole number from 1.")
    return int(text)
