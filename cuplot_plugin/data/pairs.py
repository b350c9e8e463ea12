"""Reading a user's own data set, which is a sequence of (image, label) pairs."""

import hashlib
import operator
import os
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cuplot_plugin.base import user_code
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import describe
from cuplot_plugin.data.image_errors import naming_errors
from cuplot_plugin.data.own_images import WarningsByKind, find_doubts, to_viewed_rgb
from cuplot_plugin.data.pixels import WhiteLevels
from cuplot_plugin.data.samples import FileSamples, Indices, Samples

_REMEDY = (
    "Give a list, or a torch Dataset, of (image, label). A label is a class index, and an image "
    "is a path, a PIL image, a (height, width, 3) array or a (3, height, width) tensor, of uint8 "
    "or in [0, 1]."
)


def as_samples(pairs: Any) -> Samples:
    if isinstance(pairs, Samples):
        return pairs
    try:
        paths, labels = [], []
        for image, label in map(pairs.__getitem__, range(len(pairs))):
            if isinstance(image, str | os.PathLike):
                paths.append(os.fspath(image))
            labels.append(operator.index(label))
    except (AttributeError, TypeError, ValueError) as error:
        cause = user_code.describe_error(error)
        raise InputError(f"Cannot read the samples ({cause}). {_REMEDY}") from error
    if not labels or min(labels) < 0:
        raise InputError(f"A domain has no samples, or a label below 0. {_REMEDY}")
    if len(paths) == len(labels):
        return FileSamples(Path(), paths, labels, upright=True)
    return _Pairs(pairs, np.array(labels, dtype=np.int64))


class _Pairs(Samples):
    def __init__(self, pairs: Any, labels: Indices) -> None:
        self._pairs, self.labels = pairs, labels
        self._whites = WhiteLevels(self._pil_images, "your data set")
        self._warnings = WarningsByKind()

    def read(self, at: int) -> Tensor:
        return self._to_tensor(self._pairs[int(at)][0], at)

    def _to_tensor(self, image: Any, at: int) -> Tensor:
        if isinstance(image, Image.Image):
            name = _name_of(image, at)
            with naming_errors(name):
                return to_viewed_rgb(image, self._whites.of(image), name)
        if isinstance(image, np.ndarray):
            image = torch.from_numpy(np.atleast_3d(image).copy()).movedim(-1, 0)
        if not isinstance(image, Tensor) or image.dim() != 3 or len(image) not in (1, 3):
            raise InputError(f"Image {at} is {describe(image)}, with its channels first. {_REMEDY}")
        if image.dtype != torch.uint8:
            if not (image.is_floating_point() and 0 <= image.min() <= image.max() <= 1):
                raise InputError(
                    f"Image {at} goes from {image.min():g} to {image.max():g}, in {image.dtype}. "
                    f"Leave normalising to MODEL.MEAN and MODEL.STD. {_REMEDY}"
                )
            image = (255 * image).round().byte()
        return image.expand(3, -1, -1)

    def digest(self, index: Indices) -> str:
        digest = hashlib.sha256()
        for at in index:
            given = self._pairs[int(at)][0]
            image = self._to_tensor(given, at)
            if isinstance(given, Image.Image):
                self._warnings.log(find_doubts(given, _name_of(given, at)))
            digest.update(repr(tuple(image.shape)).encode() + image.numpy().tobytes())
        return digest.hexdigest()

    def _pil_images(self) -> Iterator[Image.Image]:
        images = (self._pairs[at][0] for at in range(len(self)))
        return (image for image in images if isinstance(image, Image.Image))

    def __reduce__(self) -> tuple[Any, ...]:
        """Make a spawned worker load the files of the user's classes before it unpickles them."""
        return _unpickled, (list(user_code.LOADED), pickle.dumps(self._pairs), self.labels)


def _name_of(image: Image.Image, at: int) -> str:
    return os.fsdecode(getattr(image, "filename", "")) or f"#{at} of your data set"


def _unpickled(files: list[Path], pairs: bytes, labels: Indices) -> _Pairs:
    for file in files:
        user_code.load_file(file)
    return _Pairs(pickle.loads(pairs), labels)
