"""`cuplot predict`."""

from argparse import ArgumentParser, Namespace

from cuplot_plugin.base.paths import user_path
from cuplot_plugin.cli.arguments import add_config, add_feeding

SUMMARY = "adapt to a folder of unlabelled images, and write their classes"
USAGE = "IMAGES --out FILE.csv [options]"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("images", metavar="IMAGES", type=user_path, help="a folder, or one file")
    add_config(parser, default="folder/cuplot_auto.yaml")
    for flag, meaning in (
        ("--out", "the CSV to write"),
        ("--names", "a text file with a class name on each line"),
        ("--load-state", "carry on from this state"),
        ("--save-state", "save the adapted state here"),
        ("--export", "write the adapted model, as .onnx or .pt2"),
    ):
        required = flag == "--out"
        parser.add_argument(flag, type=user_path, required=required, metavar="FILE", help=meaning)
    add_feeding(parser)


def execute(arguments: Namespace) -> None:
    from cuplot_plugin.config.load import config_of, read_values
    from cuplot_plugin.prediction.predict import Files, predict

    states = arguments.load_state, arguments.save_state
    files = Files(arguments.images, arguments.out, arguments.names, *states, arguments.export)
    values = {"CORRUPTION.DATASET": "folder"} | read_values(arguments.cfg, arguments.overrides)
    predict(config_of(values), files, arguments.keep_order, arguments.skip_unreadable)
