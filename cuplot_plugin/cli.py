"""The command line. Each command imports what it needs, so that --help answers at once."""

import argparse
import sys
from collections.abc import Sequence

from cuplot_plugin._errors import InputError, first_line, is_out_of_memory
from cuplot_plugin._paths import user_path
from cuplot_plugin._version import __version__

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 2 for a mistake in what it was given."""
    parser = _parser()
    arguments, arguments_left = parser.parse_known_args(argv)
    if arguments_left and "cfg" not in arguments:
        parser.error(f"unrecognized arguments: {' '.join(arguments_left)}")
    arguments.overrides = arguments_left
    try:
        arguments.command(arguments)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        print(f"error: {error}. Check the path, its permissions and free space.", file=sys.stderr)
        return 2
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        print(
            f"error: out of memory ({first_line(error)}). Lower TEST.BATCH_SIZE, set "
            "MIXED_PRECISION true, or use cuplot_fast.yaml.",
            file=sys.stderr,
        )
        return 2
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="cuplot", description="Test-time adaptation with CUPLOT.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser(
        "run",
        help="adapt a model to a corrupted stream, and record its errors",
        usage="%(prog)s --cfg FILE [KEY VALUE ...]",
        epilog="KEY VALUE pairs override the file, as in: OPTIM.LR 1e-4 CORRUPTION.TYPE fog,snow",
    )
    run.add_argument(
        "--cfg", required=True, metavar="FILE", help="a config, yours or a shipped one"
    )
    run.set_defaults(command=_run)

    demo = commands.add_parser("demo", help="compare three methods on digits, with no download")
    demo.add_argument("--out", type=user_path, default="output/demo", help="default: %(default)s")
    demo.set_defaults(command=_demo)

    corrupt = commands.add_parser("corrupt", help="write CIFAR-C's corruptions of clean images")
    corrupt.add_argument(
        "images",
        type=user_path,
        help="class folders of 32 px images, or an .npz of images and labels",
    )
    corrupt.add_argument("--out", type=user_path, required=True, help="such as data/CIFAR-100-C")
    corrupt.add_argument("--corruptions", nargs="+", metavar="NAME", help="default: all 19")
    corrupt.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    corrupt.set_defaults(command=_corrupt)
    return parser


def _run(arguments: argparse.Namespace) -> None:
    from cuplot_plugin.config._load import load_config
    from cuplot_plugin.experiment._run import run_experiment

    run_experiment(load_config(arguments.cfg, arguments.overrides))


def _demo(arguments: argparse.Namespace) -> None:
    from cuplot_plugin.experiment._demo import run_demo

    run_demo(arguments.out)


def _corrupt(arguments: argparse.Namespace) -> None:
    from cuplot_plugin.data._clean_images import read_clean_images
    from cuplot_plugin.data._regenerate import regenerate
    from cuplot_plugin.data.corruptions._catalogue import CORRUPTIONS

    names = [name for word in arguments.corruptions or CORRUPTIONS for name in word.split(",")]
    clean = read_clean_images(arguments.images)
    regenerate(clean, arguments.out, names, arguments.seed)
    print(
        f"{arguments.out} has {len(names)} regenerated corruptions of {len(clean.images)} images."
    )
