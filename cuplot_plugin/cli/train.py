"""`cuplot train`."""

from argparse import ArgumentParser, Namespace

from cuplot_plugin.cli.arguments import add_config

SUMMARY = "train a config's source model"
USAGE = "--cfg FILE"


def add_arguments(parser: ArgumentParser) -> None:
    add_config(parser)


def execute(arguments: Namespace) -> None:
    from cuplot_plugin.config.load import load_config
    from cuplot_plugin.training.train import train

    train(load_config(arguments.cfg, arguments.overrides))
