"""What a run, and training, need of a data set."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from torch import Tensor
from torchvision.transforms.v2 import functional as F

from cuplot_plugin._errors import InputError, unknown
from cuplot_plugin._text import domain_name
from cuplot_plugin.data._class_folders import class_samples, labels_for
from cuplot_plugin.data._locate import spelling
from cuplot_plugin.data._samples import Indices, Samples
from cuplot_plugin.data.corruptions._catalogue import CORRUPTIONS

Part = tuple[str, int]  # a domain and a severity, which is 0 where there are none
_POOL_IMAGES = 50


@dataclass(frozen=True)
class DataRequest:
    name: str
    root: Path
    domains: Sequence[str] = ()  # empty: the data set's own choice
    classes: int = 0  # 0: the data set's own
    whole: bool = False  # all of ImageNet-C, not the list of 5,000
    source_folder: Path | None = None

    def chosen(self, known: Collection[str], default: Sequence[str]) -> list[str]:
        """The requested domains, as `known` spells them."""
        by_spelling = {spelling(name): name for name in known} | {name: name for name in known}
        chosen = []
        for name in self.domains or default:
            if name not in by_spelling and spelling(name) not in by_spelling:
                raise unknown(f"CORRUPTION.TYPE for {self.name}", name, known)
            chosen.append(by_spelling.get(name) or by_spelling[spelling(name)])
        return chosen


class ImageSet(ABC):
    """Building one finds its folder and names its domains. Only `fetch` and `source` download."""

    graded: ClassVar[bool] = False  # whether its domains come in severities
    fixed_side: ClassVar[bool] = False  # whether its images stay as they are for any model
    side: int  # of its images, for a model that names no size
    classes: int
    domains: list[str]  # of the stream
    severities: Sequence[int] = ()  # if set, a stream always mixes these

    def __init__(self, request: DataRequest) -> None:
        self.request, self.folder = request, request.root

    @classmethod
    def known_domains(cls, name: str) -> Collection[str]:
        """Of the set of that name. Empty where only its files can tell."""
        return CORRUPTIONS if cls.graded else ()

    @property
    def class_names(self) -> list[str]:
        """By label. Empty where the files do not name them."""
        return []

    @property
    def must_download(self) -> bool:
        """Whether `fetch` has images to get."""
        return False

    def check(self) -> None:  # noqa: B027
        """Refuse a fault in what is on disk already."""

    def fetch(self) -> None:  # noqa: B027
        """Download what the stream needs and is not there."""

    @abstractmethod
    def samples(self, domain: str, severity: int) -> Samples: ...

    @abstractmethod
    def _own_source(self) -> dict[str, Samples]: ...

    def source(self) -> dict[str, Samples]:
        """What the model is trained on, by domain."""
        folder = self.request.source_folder
        if folder is None:
            return self._own_source()
        return {"source": class_samples(folder, labels_for([folder], self.classes)[0])}

    def frame(self, image: Tensor, side: int) -> Tensor:
        """A test image at the size that the model gets."""
        return F.resize(image, [side, side])

    def frame_source(self, image: Tensor, side: int) -> Tensor:
        return self.frame(image, side)

    def provenance(self, streamed: Mapping[Part, tuple[Samples, Indices]]) -> dict[str, Any]:
        """The record's `data`. It checks and hashes the images in the stream."""
        return {
            "official": False,
            "origin": "unverified",
            "approximated": [],
            "sha256": {
                domain_name(*part): _pool_digest(samples) for part, (samples, _) in streamed.items()
            },
            "images_sha256": {
                domain_name(*part): samples.digest(index)
                for part, (samples, index) in streamed.items()
            },
        }


def _pool_digest(samples: Samples) -> str:
    """Of the labels and some evenly spaced images: it tells two domains apart at any seed."""
    digest = hashlib.sha256(samples.labels.tobytes())
    for at in np.unique(np.linspace(0, len(samples) - 1, _POOL_IMAGES).astype(np.int64)):
        with suppress(InputError):  # only the images in the stream must be there
            digest.update(samples.digest(np.array([at])).encode())
    return digest.hexdigest()
