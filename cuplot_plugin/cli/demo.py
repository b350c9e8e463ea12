"""`cuplot demo`."""

from argparse import ArgumentParser, Namespace

from cuplot_plugin.base.paths import user_path

SUMMARY = "compare three methods on digits and check a folder, with no download"
USAGE = ""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=user_path, default="output/demo", help="default: %(default)s")


def execute(arguments: Namespace) -> None:
    from cuplot_plugin.check.check import Request, check
    from cuplot_plugin.experiment.demo import run_demo, write_photos
    from cuplot_plugin.report.report import report

    report(run_demo(arguments.out), arguments.out)
    photos, model = write_photos(arguments.out)
    print(f"\nWith no labels: should this model adapt to the noisy digits in {photos}?")
    check(Request(photos, overrides=model), arguments.out / "check")
