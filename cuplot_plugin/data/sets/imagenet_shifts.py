"""The natural shifts ImageNet-R, -A, -V2 and -Sketch, laid out as `<class>/<image>`."""

import hashlib
import logging
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.class_folders import class_samples, classes_without_images, imagenet_labels
from cuplot_plugin.data.image_files import subfolders
from cuplot_plugin.data.locate import canonical_name, locate
from cuplot_plugin.data.samples import Samples
from cuplot_plugin.data.sets.image_set import DataRequest, ImageSet
from cuplot_plugin.data.sets.imagenet_c import centre_crop, training_folder

_logger = logging.getLogger(__name__)


class Release(NamedTuple):
    """Where a set is published, and what its archive unpacks to."""

    folders: tuple[str, ...]  # The outermost comes first.
    classes: int
    images: int
    address: str
    classes_sha256: str = ""  # For a part of ImageNet, this starts the hash of its WordNet ids.


RELEASES = {  # The keys are the host benchmark's names.
    "imagenet_r": Release(
        ("imagenet-r",), 200, 30_000, "https://github.com/hendrycks/imagenet-r", "a6a0729f7a992302"
    ),
    "imagenet_a": Release(
        ("imagenet-a",),
        200,
        7_500,
        "https://github.com/hendrycks/natural-adv-examples",
        "9826a24166e74ce6",
    ),
    "imagenet_v2": Release(
        ("imagenet-v2", "imagenetv2-matched-frequency-format-val"),
        1000,
        10_000,
        "https://github.com/modestyachts/ImageNetV2",
    ),
    "imagenet_k": Release(
        ("ImageNet-Sketch", "sketch"), 1000, 50_889, "https://github.com/HaohanWang/ImageNet-Sketch"
    ),
}
_OTHER_V2_FOLDERS = ("imagenetv2-threshold0.7-format-val", "imagenetv2-top-images-format-val")


class ImageNetShift(ImageSet):
    """Any of the sets in `RELEASES`. For one of 200 classes, the other logits are masked."""

    framed_by_model = True
    side = 224

    def __init__(self, request: DataRequest) -> None:
        super().__init__(request)
        release = RELEASES[request.name]
        self.domains = request.chosen([request.name], [request.name])
        found = locate(request.root, release.folders, _imagenet_indices)
        if found is None:
            raise InputError(
                f"There is no {request.root.joinpath(*release.folders)}/<class>/<image>. Get it "
                f"from {release.address}, and unpack it there."
            )
        self.folder, self.classes = found, release.classes
        indices = _imagenet_indices(found)
        if len(indices) != release.classes:
            raise InputError(
                f"{found} has {len(indices)} of ImageNet's classes, and {request.name} has "
                f"{release.classes}. Unpack it again, or read a part as "
                "CORRUPTION.DATASET folder."
            )
        kept = sorted(indices.values())
        if release.classes_sha256:
            _check_classes(request.name, found, kept)
        else:
            _check_folder_name(request.name, found)
        self._labels = {name: kept.index(index) for name, index in indices.items()}
        self._source_labels = {
            name: kept.index(index) for name, index in imagenet_labels().items() if index in kept
        }
        if request.classes not in (0, 1000, release.classes):
            raise InputError(f"{request.name} is for ImageNet's models. Unset MODEL.NUM_CLASSES.")
        if release.classes not in (1000, request.classes):
            self.mask = kept, 1000

    @classmethod
    def known_domains(cls, name: str) -> Collection[str]:
        return [name]

    def samples(self, domain: str, severity: int) -> Samples:
        name, samples = self.request.name, class_samples(self.folder, self._labels)
        if empty := classes_without_images(samples, self._labels):
            raise InputError(
                f"{len(empty)} of the {self.classes} class folders in {self.folder} have no "
                f"images, such as {empty[0]}. Unpack {name} again, or read a part as "
                "CORRUPTION.DATASET folder."
            )
        if len(samples) != RELEASES[name].images:
            _logger.warning(
                f"{self.folder} has {len(samples):,} images, and the published {name} has "
                f"{RELEASES[name].images:,}. To compare with published figures, unpack it again."
            )
        return samples

    def source(self) -> dict[str, Samples]:
        folder = self.request.source_folder or training_folder(self.request.root)
        return {"imagenet": class_samples(folder, self._source_labels, ignored=imagenet_labels())}

    def frame(self, image: Tensor, side: int) -> Tensor:
        return centre_crop(image, side)


def _check_classes(name: str, folder: Path, indices: Collection[int]) -> None:
    """Refuse 200 other classes. The hash is of the sorted ids, one a line, as timm lists them."""
    ids = sorted(wordnet for wordnet, index in imagenet_labels().items() if index in indices)
    digest = hashlib.sha256("".join(f"{wordnet}\n" for wordnet in ids).encode()).hexdigest()[:16]
    if digest == RELEASES[name].classes_sha256:
        return
    for other, release in RELEASES.items():
        if digest == release.classes_sha256:
            raise InputError(
                f"{folder} has the classes of {other}, not those of {name}. Use a config of "
                f"{other}, or correct DATA_DIR."
            )
    raise InputError(
        f"{folder} has other classes than {name}. Get it from {RELEASES[name].address}, or read "
        "your folder as CORRUPTION.DATASET folder, with CORRUPTION.MASK true."
    )


def _check_folder_name(name: str, folder: Path) -> None:
    """Refuse another set's folder. Those of all 1,000 classes cannot be told apart by them."""
    others = [one for other in RELEASES if other != name for one in RELEASES[other].folders]
    if canonical_name(folder.absolute().name) in map(canonical_name, [*others, *_OTHER_V2_FOLDERS]):
        raise InputError(
            f"{folder} is named as another set than {name}, whose folder is "
            f"{RELEASES[name].folders[-1]}. Correct DATA_DIR or CORRUPTION.DATASET. Any other set "
            "can be read as CORRUPTION.DATASET folder."
        )


def _imagenet_indices(folder: Path) -> dict[str, int]:
    """Return each class folder's ImageNet index. V2 names them by it, the rest by WordNet id."""
    known = imagenet_labels() | {str(index): index for index in range(1000)}
    return {inner.name: known[inner.name] for inner in subfolders(folder) if inner.name in known}
