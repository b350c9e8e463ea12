"""Images whose label is the folder that they are in."""

import logging
from collections.abc import Collection, Container, Iterable, Mapping
from functools import cache
from pathlib import Path

from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.data.image_files import files_under, images_in, log_skipped, subfolders
from cuplot_plugin.data.samples import FileSamples

_MOST_CLASSES = 100_000  # a higher number is a product's or a customer's, and no class index
_logger = logging.getLogger(__name__)


@cache
def imagenet_labels() -> dict[str, int]:
    """By WordNet id."""
    from timm.data import ImageNetInfo  # seconds to import

    return {name: label for label, name in enumerate(ImageNetInfo("imagenet-1k").label_names())}


def are_indices(names: Collection[str], order: str = "", classes: int = 0) -> bool:
    """Whether class folders are named by their labels. `order` is CORRUPTION.CLASS_ORDER."""
    if order == "text" or not all(map(str.isdecimal, names)):
        return False
    return order == "number" or max(map(int, names), default=0) < max(classes, _MOST_CLASSES)


def labels_for(
    folders: Iterable[Path], classes: int, order: str = ""
) -> tuple[Mapping[str, int], int]:
    """One list of labels for all the folders' class folders, and the number of classes.

    A label is a name's rank, unless the names say more: class indices, or ImageNet's ids.
    `classes` is the number that the model has, or 0.
    """
    folders = list(folders)
    names = sorted({inner.name for folder in folders for inner in subfolders(folder)})
    if not names:
        raise InputError(f"{folders[0]} has no class folders. Lay it out as <class>/<image>.")
    if are_indices(names, order, classes):
        highest = max(map(int, names))
        if classes and highest >= classes:
            raise InputError(
                f"{folders[0]} has the class {highest}, and the model has {classes} classes. "
                "Number the folders from 0, or set MODEL.NUM_CLASSES; or if its labels are the "
                "folders' ranks, as in ImageFolder, set CORRUPTION.CLASS_ORDER text."
            )
        return {name: int(name) for name in names}, classes or highest + 1
    wordnet = classes in (0, 1000) and all(len(name) == 9 and name[1:].isdigit() for name in names)
    if wordnet and set(names) <= set(imagenet_labels()):
        return imagenet_labels(), 1000
    if classes not in (0, len(names)):
        raise InputError(
            f"There are {len(names)} class folders in {', '.join(map(str, folders))} "
            f"({', '.join(names[:8])}{', ...' * (len(names) > 8)}), and {classes} classes are "
            "expected. Labels are the folders' ranks, so they would shift. Keep one folder for "
            "each class, even an empty one, or name the folders by class index."
        )
    return {name: rank for rank, name in enumerate(names)}, len(names)


def names_by_label(labels: Mapping[str, int]) -> list[str]:
    """Empty if the folders are named by index, which says nothing more."""
    by_index = all(name.isdecimal() and int(name) == label for name, label in labels.items())
    return [] if by_index else sorted(labels, key=labels.__getitem__)


def class_samples(
    folder: Path,
    labels: Mapping[str, int],
    upright: bool = False,
    without: Container[str] = (),
    ignored: Container[str] = (),
) -> FileSamples:
    """`without` has the paths, from `folder`, of images to leave out.

    A class folder with no label is refused, unless its name is among the `ignored`.
    """
    found, skipped = [], []
    for inner in subfolders(folder):
        if inner.name not in labels:
            if inner.name in ignored:
                continue
            raise InputError(f"{unknown('class folder', inner.name, labels)} It is in {folder}.")
        images, others = files_under(inner)
        found += [(f"{inner.name}/{name}", labels[inner.name]) for name in images]
        skipped += [f"{inner.name}/{name}" for name in others]
    log_skipped(folder, skipped)
    found = [(name, label) for name, label in found if name not in without]
    if not found:
        raise InputError(f"There are no images at {folder}/<class>/<image>. Put them there.")
    if loose := images_in(folder):
        _logger.warning(f"left out {len(loose)} images of no class, such as {folder / loose[0]}")
    return FileSamples(folder, [name for name, _ in found], [label for _, label in found], upright)
