"""`cuplot tune`."""

from argparse import ArgumentParser, Namespace

from cuplot_plugin.base.paths import user_path
from cuplot_plugin.cli.arguments import add_config, add_where, count

SUMMARY = "choose settings away from the test stream"
USAGE = "--cfg FILE [--cfg FILE ...] --out FOLDER [options]"


def add_arguments(parser: ArgumentParser) -> None:
    add_config(parser, "append")
    parser.add_argument("--out", type=user_path, required=True, help="the folder for tuned configs")
    parser.add_argument("--trials", type=count, default=8, help="for each; default: %(default)s")
    parser.add_argument(
        "--on",
        choices=("held_out", "validation", "oracle"),
        help="default: held-out corruptions, or else source validation data",
    )
    add_where(parser)


def execute(arguments: Namespace) -> int:
    from cuplot_plugin.config.load import pairs
    from cuplot_plugin.sweep.cluster import parse_slurm
    from cuplot_plugin.sweep.launch import Where
    from cuplot_plugin.sweep.study import split_overrides
    from cuplot_plugin.sweep.tune import tune

    slurm, forced = split_overrides(pairs(arguments.overrides))
    where = Where(
        arguments.jobs, parse_slurm(slurm) if arguments.slurm else None, rerun=arguments.rerun
    )
    return int(
        not tune(arguments.cfg, forced, arguments.on, arguments.trials, arguments.out, where)
    )
