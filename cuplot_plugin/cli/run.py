"""`cuplot run`."""

from argparse import ArgumentParser, Namespace

from cuplot_plugin.cli.arguments import add_config

SUMMARY = "adapt a model to a stream, and record its errors"
USAGE = "--cfg FILE [--rerun]"


def add_arguments(parser: ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("--rerun", action="store_true", help="start again, even if it has finished")


def execute(arguments: Namespace) -> None:
    from cuplot_plugin.config.load import load_config
    from cuplot_plugin.experiment.run import run_experiment

    run_experiment(load_config(arguments.cfg, arguments.overrides), arguments.rerun)
