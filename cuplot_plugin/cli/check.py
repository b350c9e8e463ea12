"""`cuplot check`."""

from argparse import ArgumentParser, Namespace

from cuplot_plugin.base.paths import user_path
from cuplot_plugin.cli.arguments import add_feeding, count

SUMMARY = "say whether to adapt to unlabelled images, and how"
USAGE = "IMAGES --out DIR [options]"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("images", metavar="IMAGES", type=user_path, help="read at any depth")
    parser.add_argument("--out", type=user_path, required=True, metavar="DIR", help="for its files")
    meaning = "a further candidate; the first may name the model"
    parser.add_argument("--cfg", action="append", default=[], metavar="FILE", help=meaning)
    for flag, meaning in (
        ("--names", "a text file with a class name on each line"),
        ("--labels", "the to_label.csv of the check in DIR, filled in"),
    ):
        parser.add_argument(flag, type=user_path, metavar="FILE", help=meaning)
    meaning = "the most images to use; default: %(default)s"
    parser.add_argument("--limit", type=count, default=2000, metavar="N", help=meaning)
    add_feeding(parser)


def execute(arguments: Namespace) -> None:
    from cuplot_plugin.check.check import Request, check, check_with_labels

    if arguments.labels:
        check_with_labels(arguments.images, arguments.out, arguments.labels)
        return
    request = Request(
        arguments.images,
        arguments.cfg,
        arguments.overrides,
        arguments.names,
        arguments.limit,
        arguments.keep_order,
        arguments.skip_unreadable,
    )
    check(request, arguments.out)
