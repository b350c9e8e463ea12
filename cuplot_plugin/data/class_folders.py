"""Images that are labelled by the folder that they are in."""

import logging
from collections.abc import Collection, Container, Iterable, Mapping
from functools import cache
from pathlib import Path

from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.data.image_files import files_under, images_in, log_skipped, subfolders
from cuplot_plugin.data.samples import FileSamples

_MAX_CLASSES = 100_000  # A higher number is some kind of ID, and no class index.
_logger = logging.getLogger(__name__)


@cache
def imagenet_labels() -> dict[str, int]:
    """Return ImageNet's class indices by WordNet ID."""
    from timm.data import ImageNetInfo  # Importing timm takes seconds.

    return {name: label for label, name in enumerate(ImageNetInfo("imagenet-1k").label_names())}


def are_indices(names: Collection[str], order: str = "", classes: int = 0) -> bool:
    """Return whether class folders are named by their labels. `order` is the CLASS_ORDER key."""
    if order == "text" or not all(map(str.isdecimal, names)):
        return False
    return order == "number" or max(map(int, names), default=0) < max(classes, _MAX_CLASSES)


def labels_for(
    folders: Iterable[Path], classes: int, order: str = ""
) -> tuple[Mapping[str, int], int]:
    """Return the labels that the class folders in all `folders` share, and the number of classes.

    A label is the rank of a folder's name, unless the names are class indices or WordNet IDs.
    `classes` is the number that the model has, or 0 if that is unknown.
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
        shown = names if len(names) <= 8 else [*names[:8], "..."]
        raise InputError(
            f"There are {len(names)} class folders in {', '.join(map(str, folders))} "
            f"({', '.join(shown)}), and {classes} classes are "
            "expected. Labels are the folders' ranks, so they would shift. Keep one folder for "
            "each class, even an empty one, or name the folders by class index."
        )
    return {name: rank for rank, name in enumerate(names)}, len(names)


def names_by_label(labels: Mapping[str, int]) -> list[str]:
    """Return the class names in label order, or none if they are only the labels again."""
    by_index = all(name.isdecimal() and int(name) == label for name, label in labels.items())
    return [] if by_index else sorted(labels, key=labels.__getitem__)


def class_samples(
    folder: Path,
    labels: Mapping[str, int],
    upright: bool = False,
    without: Container[str] = (),
    ignored: Container[str] = (),
) -> FileSamples:
    """Return the images of the class folders, but for the relative paths in `without`.

    A class folder that has no label is an error, unless its name is among the `ignored`.
    """
    classes = [inner.name for inner in subfolders(folder)]
    for name in classes:
        if name not in labels and name not in ignored:
            raise InputError(f"{unknown('class folder', name, labels)} It is in {folder}.")
    paths = list_images(folder, [name for name in classes if name in labels], without)
    return FileSamples(folder, paths, [labels[path.partition("/")[0]] for path in paths], upright)


def classes_without_images(samples: FileSamples, labels: Mapping[str, int]) -> list[str]:
    """Return the sorted names of the class folders whose label no sample has."""
    present = set(samples.labels.tolist())
    return sorted(name for name, label in labels.items() if label not in present)


def list_images(folder: Path, classes: Iterable[str], without: Container[str] = ()) -> list[str]:
    """Return the paths <class>/<image> in these class folders, and warn of files left out."""
    paths, skipped = [], []
    for name in classes:
        images, others = files_under(folder / name)
        paths += [f"{name}/{image}" for image in images if f"{name}/{image}" not in without]
        skipped += [f"{name}/{other}" for other in others]
    log_skipped(folder, skipped)
    if not paths:
        raise InputError(f"There are no images at {folder}/<class>/<image>. Put them there.")
    if loose := images_in(folder):
        _logger.warning(f"left out {len(loose)} images of no class, such as {folder / loose[0]}")
    return paths
