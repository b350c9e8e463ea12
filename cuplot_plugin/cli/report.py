"""`cuplot report`."""

from argparse import ArgumentParser, Namespace

from cuplot_plugin.cli.arguments import add_records, out_folder

SUMMARY = "make tables and plots from records"
USAGE = ""


def add_arguments(parser: ArgumentParser) -> None:
    add_records(parser)
    parser.add_argument("--accuracy", action="store_true", help="instead of error")
    parser.add_argument(
        "--reference",
        help="what to test against: a method, or a row's label or number; default: cuplot",
    )
    parser.add_argument(
        "--features",
        action="append",
        metavar="ROW",
        help="a row whose features to draw, named likewise; may be repeated; default: the last 3",
    )


def execute(arguments: Namespace) -> None:
    from cuplot_plugin.report.report import report

    choices = arguments.accuracy, arguments.reference, arguments.features
    report(arguments.paths, out_folder(arguments), *choices)
