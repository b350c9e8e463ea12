"""`cuplot submit`."""

from argparse import ArgumentParser, Namespace

from cuplot_plugin.cli.arguments import add_records, out_folder

SUMMARY = "check records, and bundle them for the leaderboard"
USAGE = ""


def add_arguments(parser: ArgumentParser) -> None:
    add_records(parser)
    parser.add_argument(
        "--unofficial", action="store_true", help="if they break the protocol, mark the bundle so"
    )


def execute(arguments: Namespace) -> None:
    from cuplot_plugin.report.bundle import submit

    submit(arguments.paths, out_folder(arguments), arguments.unofficial)
