"""What a run, and training, need of a data set."""

import hashlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
from torch import Tensor

from cuplot_plugin.base.catalogue import DATA_SETS
from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.base.options import filled, own_options
from cuplot_plugin.base.text import domain_name
from cuplot_plugin.data.class_folders import class_samples, labels_for
from cuplot_plugin.data.locate import spelling
from cuplot_plugin.data.pairs import as_samples
from cuplot_plugin.data.samples import Indices, Samples

Part = tuple[str, int]  # a domain and a severity, which is 0 where there are none
_POOL_IMAGES = 50
_S = TypeVar("_S", bound="type[ImageSet]")


@dataclass(frozen=True)
class DataRequest:
    name: str
    root: Path
    domains: Sequence[str] = ()  # empty: the data set's own choice
    classes: int = 0  # 0: the data set's own
    whole: bool = False  # all of ImageNet-C, not the list of 5,000
    source_folder: Path | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)  # of the set's own config keys
    class_order: str = ""  # of class folders with numbers for names
    mask_classes: bool = False  # whether to rule out those that the user's folders lack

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
    """Building one finds its folder and names its domains. Only `fetch` and `source` download.

    docs/extending.md says what a subclass gives.
    """

    graded: ClassVar[bool] = False  # whether its domains come in severities
    fixed_side: ClassVar[bool] = False  # whether its images stay as they are for any model
    framed_by_model: ClassVar[bool] = False  # whether they get its own resize and crop
    held_out: ClassVar[Sequence[str]] = ()  # domains for tuning, which a stream has only if asked
    ungraded: ClassVar[Sequence[str]] = ()  # likewise; those of a graded set without severities
    side: int  # of its images, for a model that names no size
    classes: int
    domains: Sequence[str] = ()  # the class's test domains, and an instance's stream
    options: Any  # an instance of the subclass's own `Options`
    severities: Sequence[int] = ()  # if set, a stream always mixes these
    mask: tuple[Sequence[int], int] | None = None  # each label's logit, and of how many

    def __init__(self, request: DataRequest) -> None:
        self.request, self.folder = request, request.root
        for own in own_options(type(self)):
            self.options = filled(own, request.settings)
        if self.domains:
            self.domains = request.chosen(
                [*self.domains, *self.held_out, *self.ungraded], self.domains
            )

    @classmethod
    def known_domains(cls, name: str) -> Collection[str]:
        """Of the set of that name. Empty where only its files can tell."""
        return [*cls.domains, *cls.held_out, *cls.ungraded] if cls.domains else ()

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
    def samples(self, domain: str, severity: int) -> Any:
        """`Samples`, or any sequence of (image, label), such as a torch Dataset."""

    def own_source(self) -> Mapping[str, Any]:
        """The training images by domain, in the same form."""
        raise InputError(
            f"{self.request.name} has no source images. Name class folders in SOURCE.DIR."
        )

    def source(self) -> dict[str, Samples]:
        """What the model is trained on, by domain."""
        folder = self.request.source_folder
        if folder is None:
            return {name: as_samples(pairs) for name, pairs in self.own_source().items()}
        labels, _ = labels_for([folder], self.classes, self.request.class_order)
        return {"source": class_samples(folder, labels)}

    def frame(self, image: Tensor, side: int) -> Tensor:
        """A test image at the size that the model gets."""
        from torchvision.transforms.v2 import functional as F  # seconds to import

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


def register_data_set(name: str) -> Callable[[_S], _S]:
    """A class decorator. CORRUPTION.DATASET then takes the name."""

    def add(kind: _S) -> _S:
        DATA_SETS.add(name, checked_set(kind))
        return kind

    return add


def checked_set(kind: Any) -> type[ImageSet]:
    if not (isinstance(kind, type) and issubclass(kind, ImageSet)) or inspect.isabstract(kind):
        raise InputError(
            f"{getattr(kind, '__name__', kind)!r} is no data set. Give a subclass of "
            "cuplot_plugin.ImageSet that has samples(self, domain, severity)."
        )
    return kind


def _pool_digest(samples: Samples) -> str:
    """Of the labels and some evenly spaced images: it tells two domains apart at any seed."""
    digest = hashlib.sha256(samples.labels.tobytes())
    for at in np.unique(np.linspace(0, len(samples) - 1, _POOL_IMAGES).astype(np.int64)):
        with suppress(InputError):  # only the images in the stream must be there
            digest.update(samples.digest(np.array([at])).encode())
    return digest.hexdigest()
