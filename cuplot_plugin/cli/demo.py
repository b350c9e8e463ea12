"""`cuplot demo`."""

from argparse import ArgumentParser, Namespace

from cuplot_plugin.base.paths import user_path

SUMMARY = "compare three methods on digits, with no download"
USAGE = ""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=user_path, default="output/demo", help="default: %(default)s")


def execute(arguments: Namespace) -> None:
    from cuplot_plugin.experiment.demo import run_demo
    from cuplot_plugin.report.report import report

    report(run_demo(arguments.out), arguments.out)
