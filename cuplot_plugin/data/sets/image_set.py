"""The base class of all data sets, which says what runs and training need of one."""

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

from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.base.options import build_options, own_options
from cuplot_plugin.base.registry import DATA_SETS
from cuplot_plugin.base.text import domain_name
from cuplot_plugin.data.class_folders import class_samples, labels_for
from cuplot_plugin.data.locate import canonical_name
from cuplot_plugin.data.pairs import as_samples
from cuplot_plugin.data.samples import Indices, Joined, Samples

Part = tuple[str, int]  # This is a domain and a severity, which is 0 where there are none.
_FINGERPRINT_IMAGES = 50
_S = TypeVar("_S", bound="type[ImageSet]")


@dataclass(frozen=True)
class DataRequest:
    """What a config asks of a data set."""

    name: str
    root: Path
    domains: Sequence[str] = ()  # If this is empty, the data set chooses.
    classes: int = 0  # If this is 0, the data set gives the number.
    whole: bool = False  # This asks for all of ImageNet-C, and not the list of 5,000.
    source_folder: Path | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)  # These are the set's own options.
    class_order: str = ""  # This is CORRUPTION.CLASS_ORDER.
    mask_classes: bool = False  # This rules out the classes that the user's folders lack.

    def chosen(self, known: Collection[str], default: Sequence[str]) -> list[str]:
        """Return the requested domains, or else the `default` ones, as `known` spells them."""
        by_spelling = {canonical_name(name): name for name in known}
        by_spelling |= {name: name for name in known}
        chosen = []
        for name in self.domains or default:
            if name not in by_spelling and canonical_name(name) not in by_spelling:
                raise unknown(f"CORRUPTION.TYPE for {self.name}", name, known)
            chosen.append(by_spelling.get(name) or by_spelling[canonical_name(name)])
        return chosen


class ImageSet(ABC):
    """A data set of labelled images in one or more domains.

    A subclass sets `classes`, `side` and `domains`, and defines `samples`. Building one downloads
    nothing; only `fetch` and `source` may.

    Args:
        request: What the config asks for. The runner passes it.

    Attributes:
        classes: The number of classes.
        side: The images' side in pixels, for a model that names no size.
        domains: On the class, all test domains. On an instance, those that are streamed.
        held_out: Domains for tuning, which are streamed only if they are named.
        graded: Whether the domains come in severities.
        ungraded: Domains of a graded set that have no severities, and come only if named.
        severities: If it is set, every stream mixes these severities.
        fixed_side: Whether the images keep their size for any model.
        framed_by_model: Whether the images get the model's own resize and crop.
        mask: If only some of the model's logits count, their indices and the number of all.
        folder: Where the images are, which is DATA_DIR unless a subclass changes it.
        options: An instance of the subclass's own `Options`, if it declares any.

    Example:
        >>> class Weather(ImageSet):
        ...     classes, side, domains = 4, 224, ("rain", "night")
        ...     def samples(self, domain, severity):
        ...         return torchvision.datasets.ImageFolder(self.folder / domain).samples
    """

    graded: ClassVar[bool] = False
    fixed_side: ClassVar[bool] = False
    framed_by_model: ClassVar[bool] = False
    held_out: ClassVar[Sequence[str]] = ()
    ungraded: ClassVar[Sequence[str]] = ()
    side: int
    classes: int
    domains: Sequence[str] = ()
    options: Any
    severities: Sequence[int] = ()
    mask: tuple[Sequence[int], int] | None = None

    def __init__(self, request: DataRequest) -> None:
        check_sequences(self)
        self.request, self.folder = request, request.root
        for own in own_options(type(self)):
            self.options = build_options(own, request.settings)
        if self.domains:
            known = [*self.domains, *self.held_out, *self.ungraded]
            self.domains = request.chosen(known, self.domains)

    @classmethod
    def known_domains(cls, name: str) -> Collection[str]:
        """Return the domains of the set of that name, or none if only its files can tell."""
        return [*cls.domains, *cls.held_out, *cls.ungraded] if cls.domains else ()

    @property
    def class_names(self) -> list[str]:
        """The class names in label order, or an empty list if the files do not name them."""
        return []

    @property
    def must_download(self) -> bool:
        """Whether `fetch` has any images to download."""
        return False

    def check(self) -> None:  # noqa: B027
        """Refuse a fault in what is on disk already."""

    def fetch(self) -> None:  # noqa: B027
        """Download what the stream needs and is not there."""

    @abstractmethod
    def samples(self, domain: str, severity: int) -> Any:
        """Return one domain's (image, label) pairs, as a list, a torch Dataset or `Samples`."""

    def own_source(self) -> Mapping[str, Any]:
        """Return the set's training images by domain, in any form that `samples` may have."""
        raise InputError(
            f"{self.request.name} has no source images. Name class folders in SOURCE.DIR."
        )

    def source(self) -> dict[str, Samples]:
        """Return the training images by domain: those in SOURCE.DIR, or else the set's own."""
        folder = self.request.source_folder
        if folder is None:
            return {name: as_samples(pairs) for name, pairs in self.own_source().items()}
        labels, _ = labels_for([folder], self.classes, self.request.class_order)
        if type(self).__module__.startswith("cuplot_plugin."):  # A published set is read as stored.
            return {"source": class_samples(folder, labels)}
        # A file's digest leaves out its rotation. Joining gives these another digest than that of
        # the same files as stored, so that a run on those does not count as the same.
        return {"source": Joined([class_samples(folder, labels, upright=True)])}

    def frame(self, image: Tensor, side: int) -> Tensor:
        """Return a uint8 (3, H, W) test image at the size that the model gets."""
        from torchvision.transforms.v2 import functional as F  # It takes seconds to import.

        return F.resize(image, [side, side])

    def frame_source(self, image: Tensor, side: int) -> Tensor:
        """Return a source image at the size that the model gets."""
        return self.frame(image, side)

    def provenance(self, streamed: Mapping[Part, tuple[Samples, Indices]]) -> dict[str, Any]:
        """Check and hash the streamed images, and return the `data` field of the run's record."""
        return {
            "official": False,
            "origin": "unverified",
            "approximated": [],
            "sha256": {
                domain_name(*part): _fingerprint(samples) for part, (samples, _) in streamed.items()
            },
            "images_sha256": {
                domain_name(*part): samples.digest(index)
                for part, (samples, index) in streamed.items()
            },
        }


def register_data_set(name: str) -> Callable[[_S], _S]:
    """Return a class decorator that registers a subclass of `ImageSet`.

    Args:
        name: The name by which CORRUPTION.DATASET then chooses the data set.

    Example:
        >>> @register_data_set("blank")
        ... class Blank(ImageSet):
        ...     classes, side, domains = 2, 32, ("black",)
        ...     def samples(self, domain, severity):
        ...         return [(torch.zeros(3, 32, 32), 0)] * 100
    """

    def add(kind: _S) -> _S:
        DATA_SETS.add(name, check_data_set_class(kind))
        return kind

    return add


def check_data_set_class(kind: Any) -> type[ImageSet]:
    """Return `kind` if it is a complete subclass of `ImageSet`, and refuse it otherwise."""
    if not (isinstance(kind, type) and issubclass(kind, ImageSet)) or inspect.isabstract(kind):
        raise InputError(
            f"{getattr(kind, '__name__', kind)!r} is no data set. Give a subclass of "
            "cuplot_plugin.ImageSet that has samples(self, domain, severity)."
        )
    check_sequences(kind)
    return kind


def check_sequences(data: ImageSet | type[ImageSet]) -> None:
    """Refuse a slip such as `domains = ("night")`, whose letters would pass for five domains."""
    owner = data.__name__ if isinstance(data, type) else type(data).__name__
    for name in ("domains", "held_out", "ungraded", "severities"):
        # A property is not evaluated, since it may need an instance that is complete.
        value = inspect.getattr_static(data, name)
        if value and isinstance(value, str | int):
            raise InputError(
                f"{owner}.{name} is {value!r}, and must be a tuple or a list. A tuple of one "
                f"needs a comma: {name} = ({value!r},)."
            )
        if name != "severities" and isinstance(value, Collection):
            for domain in value:
                if not isinstance(domain, str):
                    raise InputError(
                        f"{owner}.{name} has {domain!r}, which is no string. Name each domain by "
                        f"one, such as {str(domain)!r}."
                    )


def _fingerprint(samples: Samples) -> str:
    """Hash the labels and some evenly spaced images, which identify a domain at any seed."""
    digest = hashlib.sha256(samples.labels.tobytes())
    for at in np.unique(np.linspace(0, len(samples) - 1, _FINGERPRINT_IMAGES).astype(np.int64)):
        with suppress(InputError):  # Only the images in the stream have to be readable.
            digest.update(samples.digest(np.array([at])).encode())
    return digest.hexdigest()
