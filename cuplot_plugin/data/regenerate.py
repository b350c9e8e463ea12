"""Writing corruptions of clean images, in CIFAR-C's layout or in ImageNet-C's."""

import hashlib
import json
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
from cuplot_plugin.base.text import domain_name
from cuplot_plugin.data.class_folders import class_samples
from cuplot_plugin.data.clean_images import CleanImages
from cuplot_plugin.data.corruptions.filters import SIDE
from cuplot_plugin.data.corruptions.registry import APPROXIMATED, CORRUPTIONS, SEVERITIES, corrupt
from cuplot_plugin.data.provenance import NOTE, read_note, write_note
from cuplot_plugin.data.turns import in_turn
from cuplot_plugin.storage.files import replacing, sha256

_LARGE = 96  # the typical shorter side from which ImageNet-C's constants are used
_UNSTATED = {"constants": "cifar", "layout": "arrays"}  # in a note that lacks them


def check_recipe(names: Sequence[str], seed: int) -> None:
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
) -> dict[str, Any]:
    """Write `names` into `folder`, and return its note. The same inputs add to what is there.

    Unless they are given, the constants and the layout follow from the images' sizes.
    """
    check_recipe(names, seed)
    _next_note(clean, folder, seed, severities, constants, layout)  # so that a refusal adds no file
    folder.mkdir(parents=True, exist_ok=True)
    with in_turn(folder / ".corrupting.lock"):
        note = _next_note(clean, folder, seed, severities, constants, layout)  # with the other's
        _remove_leftovers(folder)
        write_note(folder, note)  # first, so that an interrupted folder is still known as ours
        if note["layout"] == "arrays":
            _write_arrays(clean, folder, names, note)
        else:
            _write_folders(clean, folder, list(dict.fromkeys(product(names, severities))), note)
    return note


def _next_note(
    clean: CleanImages,
    folder: Path,
    seed: int,
    severities: Sequence[int],
    constants: str | None,
    layout: str | None,
) -> dict[str, Any]:
    earlier = _UNSTATED | read_note(folder)
    is_cifar = set(clean.survey[0]) == {(SIDE, SIDE)}
    if earlier["origin"] == "regenerated" and holds_corruptions(folder):
        layout = layout or earlier["layout"]
    layout = layout or ("arrays" if is_cifar and set(severities) == {*SEVERITIES} else "folders")
    recipe = recipe_of(clean, seed, constants, layout)
    refuse_other_content(folder, recipe)
    if layout == "arrays" and not is_cifar:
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
        "ranked_classes": len(clean.ranked) or None,
        "approximated": APPROXIMATED,
        "files": earlier["files"] if recipe.items() <= earlier.items() else {},
    }


def _remove_leftovers(folder: Path) -> None:
    """Of a call that was killed as it wrote. The folder may hold other things too."""
    images = (f"{name}/**/.*.png" for name in CORRUPTIONS)
    for written in (f".{NOTE}", ".*.npy", *images):
        for leftover in folder.glob(f"{written}.*.partial"):
            leftover.unlink()


def recipe_of(clean: CleanImages, seed: int, constants: str | None, layout: str) -> dict[str, Any]:
    sizes, digest = clean.survey
    recipe = {
        "origin": "regenerated",
        "clean_sha256": digest,
        "seed": seed,
        "constants": constants or ("imagenet" if median(map(min, sizes)) >= _LARGE else "cifar"),
        "layout": layout,
    }
    if layout == "folders":
        listed = json.dumps([clean.names, clean.ranked, sizes])
        recipe["names_sha256"] = hashlib.sha256(listed.encode()).hexdigest()
    return recipe


def refuse_other_content(folder: Path, recipe: dict[str, Any]) -> None:
    earlier = _UNSTATED | read_note(folder)
    differing = [key for key, value in recipe.items() if earlier.get(key) != value]
    if differing and holds_corruptions(folder):
        what = "clean images, or their size" if "sha256" in differing[0] else differing[0]
        raise InputError(
            f"{folder} already holds corruptions that differ in their {what}. Choose another "
            "--out, or for a study another DATA_DIR; or delete those corruptions first."
        )


def holds_corruptions(folder: Path) -> bool:
    return any(folder.glob("*.npy")) or any((folder / name).exists() for name in CORRUPTIONS)


def _write_arrays(
    clean: CleanImages, folder: Path, names: Sequence[str], note: dict[str, Any]
) -> None:
    images, files = np.stack(list(clean)), note["files"]

    def save(name: str, array: NDArray[Any]) -> None:
        with replacing(folder / name) as scratch, scratch.open("wb") as file:
            np.save(file, array)
        files[name] = sha256(folder / name)
        write_note(folder, note)

    save("labels.npy", np.tile(clean.samples.labels, len(SEVERITIES)))
    for name in tqdm(names, desc="corrupting", unit="corruption", disable=None, leave=False):
        path = folder / f"{name}.npy"
        if not (path.exists() and files.get(path.name) == sha256(path)):
            at = partial(corrupt, images, name, seed=note["seed"], constants=note["constants"])
            save(path.name, np.concatenate([at(severity) for severity in SEVERITIES]))


def _write_folders(
    clean: CleanImages, folder: Path, parts: list[tuple[str, int]], note: dict[str, Any]
) -> None:
    """As `<corruption>/<severity>/<class>/<image>.png`. Each image is read once for all."""
    classes = dict.fromkeys([*clean.ranked, *(name.partition("/")[0] for name in clean.names)], 0)
    for (name, severity), inner in product(parts, classes):  # an empty one keeps the ranks
        (folder / name / str(severity) / inner).mkdir(parents=True, exist_ok=True)

    def write(at: int, image: NDArray[np.uint8], part: tuple[str, int]) -> None:
        # The old suffix stays, or a.jpg and a.png would be one file.
        if not (path := folder / part[0] / str(part[1]) / f"{clean.names[at]}.png").exists():
            (pixels,) = corrupt(image[None], *part, note["seed"], note["constants"], part=at)
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as scratch:
                Image.fromarray(pixels).save(scratch, "PNG", compress_level=1)

    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as threads:
        for at, image in enumerate(tqdm(clean, "corrupting", leave=False, disable=None)):
            list(threads.map(partial(write, at, image), parts))
    for name, severity in parts:
        if (key := domain_name(name, severity)) not in note["files"]:  # an edit stays unvouched
            written = class_samples(folder / name / str(severity), classes)
            note["files"][key] = written.digest(np.arange(len(written)))
    write_note(folder, note)
