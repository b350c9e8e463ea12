"""The natural shifts ImageNet-R, -A, -V2 and -Sketch, laid out as `<class>/<image>`."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.class_folders import class_samples, imagenet_labels
from cuplot_plugin.data.image_files import subfolders
from cuplot_plugin.data.locate import locate
from cuplot_plugin.data.samples import Samples
from cuplot_plugin.data.sets.image_set import DataRequest, ImageSet
from cuplot_plugin.data.sets.imagenet_c import centre_crop, training_folder


class Release(NamedTuple):
    """Where a set is published, and what its archive unpacks to."""

    folders: tuple[str, ...]  # The outermost comes first.
    classes: int
    address: str


RELEASES = {  # The keys are the host benchmark's names.
    "imagenet_r": Release(("imagenet-r",), 200, "https://github.com/hendrycks/imagenet-r"),
    "imagenet_a": Release(
        ("imagenet-a",), 200, "https://github.com/hendrycks/natural-adv-examples"
    ),
    "imagenet_v2": Release(
        ("imagenet-v2", "imagenetv2-matched-frequency-format-val"),
        1000,
        "https://github.com/modestyachts/ImageNetV2",
    ),
    "imagenet_k": Release(
        ("ImageNet-Sketch", "sketch"), 1000, "https://github.com/HaohanWang/ImageNet-Sketch"
    ),
}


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
        return class_samples(self.folder, self._labels)

    def source(self) -> dict[str, Samples]:
        folder = self.request.source_folder or training_folder(self.request.root)
        return {"imagenet": class_samples(folder, self._source_labels, ignored=imagenet_labels())}

    def frame(self, image: Tensor, side: int) -> Tensor:
        return centre_crop(image, side)


def _imagenet_indices(folder: Path) -> dict[str, int]:
    """Return each class folder's ImageNet index. V2 names them by it, the rest by WordNet id."""
    known = imagenet_labels() | {str(index): index for index in range(1000)}
    return {inner.name: known[inner.name] for inner in subfolders(folder) if inner.name in known}
