"""Labelled images that are read on demand. Only labels and names are held in memory."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from cuplot_plugin.data.image_files import checked_digest, open_each, read_image
from cuplot_plugin.data.own_images import WarningsByKind
from cuplot_plugin.data.pixels import WhiteLevels

Indices = NDArray[np.int64]
_CHUNK = 256  # A thread checks so many files at a time.


class Samples(ABC):
    labels: Indices

    def __len__(self) -> int:
        return len(self.labels)

    @abstractmethod
    def read(self, at: int) -> Tensor:
        """Return one image, as uint8 RGB of shape (3, H, W)."""

    @abstractmethod
    def digest(self, index: Indices) -> str:
        """Return a hash of these images. An unreadable one raises here, before any long work."""


class ArraySamples(Samples):
    """The rows of an (n, H, W, 3) array from `first` on. Each process maps a file by itself."""

    def __init__(self, array: NDArray[np.uint8] | Path, labels: Indices, first: int = 0) -> None:
        self._array, self.labels, self._first = array, labels, first

    def read(self, at: int) -> Tensor:
        return torch.from_numpy(np.array(self._rows[at])).permute(2, 0, 1)

    def digest(self, index: Indices) -> str:
        return hashlib.sha256(self._rows[index].tobytes()).hexdigest()

    @cached_property
    def _rows(self) -> NDArray[np.uint8]:
        array = np.load(self._array, "r") if isinstance(self._array, Path) else self._array
        return array[self._first :]

    def __getstate__(self) -> dict[str, object]:
        """Leave out the memory map, of which a spawned worker would get a whole copy."""
        return {name: value for name, value in vars(self).items() if name != "_rows"}


class FileSamples(Samples):
    """Image files under `root`.

    `upright` is for a user's own images. Their EXIF orientation and colour profile are applied, and
    `digest` warns of those that may be misread, unless `quiet` is set.
    """

    def __init__(
        self,
        root: Path,
        names: Sequence[str],
        labels: Sequence[int],
        upright: bool = False,
        quiet: bool = False,
    ) -> None:
        # Reference counting would make each forked worker copy a list of strings, but not an array.
        self._root, self._names = root, np.array([os.fsencode(name) for name in names])
        self.labels, self._upright = np.array(labels, dtype=np.int64), upright
        self.whites = WhiteLevels(self._open_each, root)
        self._warnings = None if quiet else WarningsByKind()

    def read(self, at: int) -> Tensor:
        return read_image(self._path(at), self._upright, self.whites)

    def digest(self, index: Indices) -> str:
        def check_chunk(chunk: Indices) -> list[tuple[bytes, dict[str, str]]]:
            return [checked_digest(self._path(at), self.whites, self._upright) for at in chunk]

        digest, chunks = hashlib.sha256(), np.split(index, range(_CHUNK, len(index), _CHUNK))
        with ThreadPoolExecutor(8) as threads:  # They mostly wait for the disk.
            parts = threads.map(check_chunk, chunks)
            for part in tqdm(parts, "checking images", len(chunks), False, delay=2, disable=None):
                for file_digest, warnings in part:
                    digest.update(file_digest)
                    if self._warnings:
                        self._warnings.log(warnings)
        return digest.hexdigest()

    def _path(self, at: int) -> Path:
        return self._root / os.fsdecode(self._names[at])

    def _open_each(self) -> Iterator[Image.Image]:
        return open_each(map(self._path, range(len(self))))


class Subset(Samples):
    def __init__(self, whole: Samples, index: Indices) -> None:
        self._whole, self._index, self.labels = whole, index, whole.labels[index]

    def read(self, at: int) -> Tensor:
        return self._whole.read(self._index[at])

    def digest(self, index: Indices) -> str:
        return self._whole.digest(self._index[index])


class Joined(Samples):
    """The concatenation of several sets of samples."""

    def __init__(self, parts: Sequence[Samples]) -> None:
        self.parts = list(parts)
        self.labels = np.concatenate([part.labels for part in parts])
        self._starts = np.cumsum([0, *map(len, parts)])

    def locate(self, index: Indices) -> tuple[Indices, Indices]:
        """Return each sample's part, and its index in that part."""
        parts = np.searchsorted(self._starts, index, side="right") - 1
        return parts, index - self._starts[parts]

    def read(self, at: int) -> Tensor:
        (part,), (place,) = self.locate(np.array([at]))
        return self.parts[part].read(place)

    def digest(self, index: Indices) -> str:
        parts, places = self.locate(index)
        digests = [self.parts[part].digest(places[parts == part]) for part in np.unique(parts)]
        return hashlib.sha256("".join(digests).encode()).hexdigest()


def split(samples: Samples, share: float, seed: int) -> tuple[Samples, Samples]:
    """Return the training and validation samples. The latter have `share` of each class."""
    order = np.random.default_rng(seed).permutation(len(samples))
    by_class = order[np.argsort(samples.labels[order], kind="stable")]
    # One sample in every 1 / share is held out, wherever the rounded running count goes up.
    held = np.diff(np.floor(np.arange(len(samples) + 1) * share + 0.5)) > 0
    return Subset(samples, np.sort(by_class[~held])), Subset(samples, np.sort(by_class[held]))
