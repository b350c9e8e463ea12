"""Write corruptions of clean images, as CIFAR-C's arrays or as ImageNet-C's folders.

A folder's note (see `provenance`) holds its recipe, which is everything that decides its pixels.
A later call may add to the folder only if its recipe is the same.
"""

import logging
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tqdm import tqdm

from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.base.text import domain_name, short_hash
from cuplot_plugin.data.class_folders import class_samples
from cuplot_plugin.data.clean_images import CleanImages
from cuplot_plugin.data.corruptions.filters import SIDE
from cuplot_plugin.data.corruptions.registry import APPROXIMATED, CORRUPTIONS, SEVERITIES, corrupt
from cuplot_plugin.data.provenance import NOTE, read_note, write_note
from cuplot_plugin.storage.files import replacing, sha256
from cuplot_plugin.storage.locks import wait_for_lock

_IMAGENET_FROM_SIDE = 96  # ImageNet-C's constants are the default from this median shorter side.
_NOTE_DEFAULTS = {"constants": "cifar", "layout": "arrays", "image_format": "png"}
_SUFFIXES = {"jpeg": ".jpg", "png": ".png"}
_PILLOW_OPTIONS: dict[str, dict[str, Any]] = {
    "jpeg": {"quality": 85, "optimize": True},  # These are the settings of ImageNet-C's generator.
    "png": {"compress_level": 1},
}
_logger = logging.getLogger(__name__)


def check_recipe(names: Sequence[str], seed: int) -> None:
    """Refuse an unknown corruption or a negative seed."""
    for name in names:
        if name not in CORRUPTIONS:
            raise unknown("corruption", name, CORRUPTIONS)
    if seed < 0:
        raise InputError(f"The seed is {seed}. Give a whole number from 0.")


def regenerate(
    clean: CleanImages,
    folder: Path,
    names: Sequence[str],
    seed: int,
    severities: Sequence[int] = SEVERITIES,
    constants: str | None = None,
    layout: str | None = None,
    image_format: str | None = None,
) -> dict[str, Any]:
    """Write the corruptions that `folder` lacks, and return its note.

    `plan_note` chooses the constants, the layout and the image format where they are not given.
    """
    check_recipe(names, seed)
    plan = partial(plan_note, clean, folder, seed, severities, constants, layout, image_format)
    plan()  # A refusal comes before any file is made.
    folder.mkdir(parents=True, exist_ok=True)
    with wait_for_lock(folder / ".corrupting.lock"):
        note = plan()  # Another process may have written here while we waited.
        _remove_partial_files(folder)
        write_note(folder, note)  # The note comes first, so an interrupted folder is known as ours.
        if note["layout"] == "arrays":
            _write_arrays(clean, folder, names, note)
            return note
        if (note["constants"], note["image_format"], image_format) == ("imagenet", "png", None):
            _logger.warning(
                f"{folder} holds PNG files, so the new ones are PNG too. The released ImageNet-C "
                "is JPEG, which is harder. For that, corrupt into an empty folder."
            )
        _write_folders(clean, folder, list(dict.fromkeys(product(names, severities))), note)
    return note


def plan_note(
    clean: CleanImages,
    folder: Path,
    seed: int,
    severities: Sequence[int] = SEVERITIES,
    constants: str | None = None,
    layout: str | None = None,
    image_format: str | None = None,
) -> dict[str, Any]:
    """Return the note that `folder` would get, or refuse if it holds another recipe's files.

    The defaults follow the images' sizes, but a folder keeps the layout and format that it has.
    """
    existing = _NOTE_DEFAULTS | read_note(folder)
    if existing["origin"] == "regenerated" and holds_corruptions(folder):
        layout = layout or existing["layout"]
        image_format = image_format or existing["image_format"]

    sizes, clean_sha256 = clean.sizes_and_hash
    is_cifar_sized = set(sizes) == {(SIDE, SIDE)}
    if constants is None:
        constants = "imagenet" if median(map(min, sizes)) >= _IMAGENET_FROM_SIDE else "cifar"
    if layout is None:
        fits_arrays = is_cifar_sized and set(severities) == set(SEVERITIES)
        layout = "arrays" if fits_arrays and image_format is None else "folders"
    recipe = {
        "origin": "regenerated",
        "clean_sha256": clean_sha256,
        "seed": seed,
        "constants": constants,
        "layout": layout,
    }
    if layout == "folders":
        recipe["names_sha256"] = short_hash([clean.names, clean.ranked_classes, sizes], 64)
        # The released ImageNet-C is JPEG, and the released CIFAR-C is lossless.
        recipe["image_format"] = image_format or ("jpeg" if constants == "imagenet" else "png")
    elif image_format == "jpeg":
        raise InputError(f"{folder} holds arrays, not JPEG files. Choose another --out.")

    differences = [key for key, value in recipe.items() if existing.get(key) != value]
    if differences and holds_corruptions(folder):
        key = differences[0]
        what = "clean images, or their size" if "sha256" in key else key.replace("_", " ")
        raise InputError(
            f"{folder} already holds corruptions that differ in their {what}. Choose another "
            "--out, or for a study another DATA_DIR; or delete those corruptions first."
        )
    if layout == "arrays" and not is_cifar_sized:
        raise InputError(
            f"{folder} takes images of {SIDE} × {SIDE} px only. For others, use "
            "CORRUPTION.DATASET folder_c."
        )
    if layout == "folders" and clean.root == folder.resolve():
        raise InputError(
            f"{folder} has the clean images. Give the corruptions a folder of their own."
        )
    return {
        **recipe,
        "side": clean.side,
        "class_order": clean.class_order,
        "ranked_classes": len(clean.ranked_classes) or None,
        "approximated": APPROXIMATED,
        "files": {} if differences else existing["files"],
    }


def holds_corruptions(folder: Path) -> bool:
    """Return whether the folder has any corruption, in either layout."""
    return any(folder.glob("*.npy")) or any((folder / name).exists() for name in CORRUPTIONS)


def _remove_partial_files(folder: Path) -> None:
    """Delete what a killed call left half-written, and nothing else that the folder holds."""
    images = [f"{name}/**/.*{suffix}" for name, suffix in product(CORRUPTIONS, _SUFFIXES.values())]
    for pattern in (f".{NOTE}", ".*.npy", *images):
        for path in folder.glob(f"{pattern}.*.partial"):
            path.unlink()


def _write_arrays(
    clean: CleanImages, folder: Path, names: Sequence[str], note: dict[str, Any]
) -> None:
    """Write each `<corruption>.npy`, with its five severities one after another."""
    images, hashes = np.stack(list(clean)), note["files"]

    def save(name: str, array: NDArray[Any]) -> None:
        with replacing(folder / name) as scratch, scratch.open("wb") as file:
            np.save(file, array)
        hashes[name] = sha256(folder / name)
        write_note(folder, note)

    save("labels.npy", np.tile(clean.samples.labels, len(SEVERITIES)))
    for name in tqdm(names, desc="corrupting", unit="corruption", disable=None, leave=False):
        path = folder / f"{name}.npy"
        if path.exists() and hashes.get(path.name) == sha256(path):
            continue
        levels = [corrupt(images, name, s, note["seed"], note["constants"]) for s in SEVERITIES]
        save(path.name, np.concatenate(levels))


def _write_folders(
    clean: CleanImages, folder: Path, parts: list[tuple[str, int]], note: dict[str, Any]
) -> None:
    """Write `<corruption>/<severity>/<class>/<image>`, reading each clean image only once."""
    image_format = note["image_format"]
    classes = dict.fromkeys(
        [*clean.ranked_classes, *(name.partition("/")[0] for name in clean.names)], 0
    )
    # An empty class gets its folder too, since labels may be the folders' ranks.
    for (name, severity), class_name in product(parts, classes):
        (folder / name / str(severity) / class_name).mkdir(parents=True, exist_ok=True)

    def write(index: int, image: NDArray[np.uint8], part: tuple[str, int]) -> None:
        name, severity = part
        # The clean file's suffix stays in the name, or a.jpg and a.png would become one file.
        path = folder / name / str(severity) / (clean.names[index] + _SUFFIXES[image_format])
        if path.exists():
            return
        (pixels,) = corrupt(image[None], *part, note["seed"], note["constants"], part=index)
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch:
            Image.fromarray(pixels).save(scratch, image_format, **_PILLOW_OPTIONS[image_format])

    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as threads:
        for index, image in enumerate(tqdm(clean, "corrupting", leave=False, disable=None)):
            list(threads.map(partial(write, index, image), parts))
    for name, severity in parts:
        # A finished domain keeps its first hash, so that files edited since then stay unverified.
        if domain_name(name, severity) not in note["files"]:
            written = class_samples(folder / name / str(severity), classes)
            note["files"][domain_name(name, severity)] = written.digest(np.arange(len(written)))
    write_note(folder, note)
