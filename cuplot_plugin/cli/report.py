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


def execute(arguments: Namespace) -> None:
    from cuplot_plugin.report.report import report

    report(arguments.paths, out_folder(arguments), arguments.accuracy, arguments.reference)
