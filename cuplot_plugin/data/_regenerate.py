"""Writing corruptions of clean images in the released CIFAR-C layout."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from cuplot_plugin._errors import InputError, unknown
from cuplot_plugin._files import replacing, sha256
from cuplot_plugin.data._clean_images import CleanImages
from cuplot_plugin.data._provenance import read_note, write_note
from cuplot_plugin.data.corruptions._catalogue import APPROXIMATED, CORRUPTIONS, SEVERITIES, corrupt


def regenerate(clean: CleanImages, folder: Path, names: Sequence[str], seed: int) -> None:
    """Write `names` into `folder`. What an earlier call with the same inputs wrote is kept."""
    for name in names:
        if name not in CORRUPTIONS:
            raise unknown("corruption", name, CORRUPTIONS)
    if seed < 0:
        raise InputError(f"The seed is {seed}. Give a whole number from 0.")
    recipe = {
        "origin": "regenerated",
        "seed": seed,
        "clean_sha256": hashlib.sha256(clean.images.tobytes() + clean.labels.tobytes()).hexdigest(),
    }
    earlier = read_note(folder)
    same_recipe = recipe.items() <= earlier.items()
    if not same_recipe and any(folder.glob("*.npy")):
        raise InputError(
            f"{folder} already holds arrays that were not made from these images with seed {seed}. "
            "Choose another --out, or delete that folder first."
        )
    files = earlier["files"] if same_recipe else {}
    note = {
        **recipe,
        "ranked_classes": clean.ranked_classes,
        "approximated": APPROXIMATED,
        "files": files,
    }

    def save(name: str, array: NDArray[Any]) -> None:
        with replacing(folder / name) as scratch, scratch.open("wb") as file:
            np.save(file, array)
        files[name] = sha256(folder / name)
        write_note(folder, note)

    folder.mkdir(parents=True, exist_ok=True)
    write_note(folder, note)  # first, so that an interrupted folder is still known as ours
    save("labels.npy", np.tile(clean.labels, len(SEVERITIES)))
    for name in tqdm(names, desc="corrupting", unit="corruption", disable=None, leave=False):
        path = folder / f"{name}.npy"
        if not (path.exists() and files.get(path.name) == sha256(path)):
            levels = [corrupt(clean.images, name, severity, seed) for severity in SEVERITIES]
            save(path.name, np.concatenate(levels))
