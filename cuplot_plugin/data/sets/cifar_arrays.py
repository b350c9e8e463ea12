"""Read CIFAR-C's layout, where `<corruption>.npy` has five severities one after another."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuplot_plugin.base.errors import InputError, first_line
from cuplot_plugin.data.corruptions.filters import SIDE
from cuplot_plugin.data.corruptions.registry import SEVERITIES
from cuplot_plugin.data.provenance import read_note
from cuplot_plugin.data.samples import ArraySamples, Samples
from cuplot_plugin.data.sets.cifar_releases import LABELS, RELEASES, Release
from cuplot_plugin.storage.files import sha256


class CifarArrays:
    """A folder of memory-mapped arrays. Building it checks every array that the run needs."""

    def __init__(self, folder: Path, corruptions: Sequence[str], classes: int) -> None:
        self.folder = folder
        self._note = read_note(folder)
        self._corruptions = list(dict.fromkeys(corruptions))
        missing = [f"{name}.npy" for name in self._corruptions if not self._path(name).is_file()]
        if missing:
            if folder.name == RELEASES["digits_c"].folder:
                remedy = "`cuplot demo` writes those of its stream and those for tuning."
            elif self._note["origin"] == "regenerated":
                remedy = "Add them with `cuplot corrupt`, or name others in CORRUPTION.TYPE."
            else:
                remedy = (
                    "Add the files, name others in CORRUPTION.TYPE, or move the folder away to "
                    "download the whole set."
                )
            raise InputError(f"{folder} lacks {', '.join(missing)}. {remedy}")
        rows = {name: self._count_rows(name) for name in self._corruptions}
        if len(set(rows.values())) > 1:
            raise InputError(
                f"The arrays in {folder} differ in length: {rows}. Replace those that come from "
                "another set of images."
            )
        self.labels = self._read_labels(rows[self._corruptions[0]], classes)

    def samples(self, corruption: str, severity: int) -> Samples:
        return ArraySamples(self._path(corruption), self.labels, (severity - 1) * len(self.labels))

    def provenance(self, release: Release) -> dict[str, Any]:
        """Return the record's `data`. The note counts only while its hashes match the files."""
        names = [LABELS, *(f"{name}.npy" for name in self._corruptions)]
        hashes = {name: sha256(self.folder / name) for name in names}
        note = self._note
        origin = note["origin"] if hashes.items() <= note["files"].items() else "unverified"
        if origin == "official" and note.get("archive_md5") != release.md5:
            origin = "unverified"
        return {
            "official": origin == "official",
            "origin": origin,
            "approximated": [n for n in self._corruptions if n in note.get("approximated", ())],
            "sha256": hashes,
        }

    def _path(self, corruption: str) -> Path:
        return self.folder / f"{corruption}.npy"

    def _count_rows(self, corruption: str) -> int:
        """Return the number of rows in an array, after checking its type and shape."""
        array = _memory_map(self._path(corruption))
        if array.dtype != np.uint8 or array.shape[1:] != (SIDE, SIDE, 3):
            raise InputError(
                f"{self._path(corruption)} is {array.dtype} of shape {array.shape}. Save it as "
                f"uint8 RGB of shape (5 × images, {SIDE}, {SIDE}, 3)."
            )
        return len(array)

    def _read_labels(self, rows: int, classes: int) -> NDArray[np.int64]:
        """Return the labels of one severity, after checking them against the arrays."""
        path = self.folder / LABELS
        labels = np.asarray(_memory_map(path))
        images, remainder = divmod(rows, len(SEVERITIES))
        if labels.dtype.kind not in "iuf" or labels.ndim != 1 or (labels % 1 != 0).any():
            raise InputError(
                f"{path} is {labels.dtype} of shape {labels.shape}. Save one whole class index "
                "for each image."
            )
        # If there is a label for each row and they do not repeat, the arrays have one severity.
        repeats = len(labels) == rows and np.array_equal(labels[images:], labels[: rows - images])
        if not images or remainder or not (len(labels) == images or repeats):
            raise InputError(
                f"The arrays in {self.folder} have {rows} rows, and {LABELS} has {len(labels)}, "
                "which is not five severities of the same images. Use the released layout: "
                "5 × 10000 rows, with labels for one severity or for all."
            )
        if labels.min() < 0 or labels.max() >= classes:
            raise InputError(
                f"{path} has labels from {labels.min()} to {labels.max()}, for {classes} classes. "
                "Check CORRUPTION.DATASET and MODEL.NUM_CLASSES."
            )
        if self._note.get("ranked_classes") not in (None, classes):
            raise InputError(
                f"The labels in {self.folder} are the ranks of {self._note['ranked_classes']} "
                f"class folders, and the model has {classes} classes. Corrupt again with a folder "
                "for every class, or with folders named by class index; or set MODEL.NUM_CLASSES."
            )
        return labels[:images].astype(np.int64)


def _memory_map(path: Path) -> NDArray[Any]:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise InputError(
            f"{path} is cut short, or is no plain NumPy array ({first_line(error)}). Copy it "
            "again, or move its folder away to download the set."
        ) from error
