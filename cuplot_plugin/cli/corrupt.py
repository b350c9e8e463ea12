"""`cuplot corrupt`."""

import shlex
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from cuplot_plugin.base.paths import user_path

SUMMARY = "write CIFAR-C's or ImageNet-C's corruptions of clean images"
USAGE = ""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "images",
        type=user_path,
        help="class folders, an .npz of images and labels, or cifar10 or cifar100 for its test set",
    )
    parser.add_argument("--out", type=user_path, required=True, help="such as data/CIFAR-100-C")
    parser.add_argument("--corruptions", nargs="+", metavar="NAME", help="default: all 19")
    parser.add_argument(
        "--severities", nargs="+", type=_severities, metavar="1-5", help="default: all five"
    )
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    parser.add_argument(
        "--side",
        type=int,
        default=224,
        help="scale larger images down to this shorter side; 0 scales none; default: %(default)s",
    )
    parser.add_argument(
        "--constants", choices=("cifar", "imagenet"), help="default: imagenet from 96 px on"
    )
    parser.add_argument(
        "--format", choices=("jpeg", "png"), help="default: jpeg with ImageNet-C's constants"
    )
    parser.add_argument(
        "--class-order",
        choices=("number", "text"),
        default="",
        help="label numbered class folders by their number, or by their rank as ImageFolder does",
    )


def execute(arguments: Namespace) -> None:
    from cuplot_plugin.data.clean_images import read_clean_images
    from cuplot_plugin.data.corruptions.registry import CORRUPTIONS, SEVERITIES
    from cuplot_plugin.data.regenerate import check_recipe, regenerate

    out, seed = arguments.out, arguments.seed
    names = [name for word in arguments.corruptions or CORRUPTIONS for name in word.split(",")]
    severities = [one for word in arguments.severities or [SEVERITIES] for one in word]
    check_recipe(names, seed)
    clean = read_clean_images(arguments.images, out, arguments.side, arguments.class_order)
    note = regenerate(
        clean, out, names, seed, severities, arguments.constants, image_format=arguments.format
    )
    classes = len(clean.ranked) or int(clean.samples.labels.max()) + 1
    print(
        f"{out} has its corruptions, with the {note['constants']} constants. Images: {len(clean)}; "
        f"classes: {classes}."
    )
    stream = f"CORRUPTION.TYPE {','.join(names)} " * bool(arguments.corruptions)
    stream += f"CORRUPTION.SEVERITY {max(severities)} DATA_DIR {shlex.quote(str(out))}"
    config = "folder_c/cuplot.yaml"
    if note["layout"] == "arrays":
        config = f"cifar{100 if classes == 100 else 10}_c/cuplot.yaml MODEL.NUM_CLASSES {classes}"
        if clean.root and not (clean.ranked or clean.class_order) and classes > 10:
            print(
                "Labels are the folders' numbers. ImageFolder puts 10 before 2: for a model that "
                "was trained with it, corrupt into another folder with --class-order text."
            )
    elif clean.class_order:
        stream += f" CORRUPTION.CLASS_ORDER {clean.class_order}"
    print("To test your model on them, add its MODEL.ARCH and MODEL.CKPT_PATH to:")
    print(f"cuplot run --cfg {config} {stream}")


def _severities(text: str) -> list[int]:
    if not set(words := text.split(",")) <= set("12345"):
        raise ArgumentTypeError(f"{text!r} is no severity. Give numbers from 1 to 5.")
    return [*map(int, words)]
