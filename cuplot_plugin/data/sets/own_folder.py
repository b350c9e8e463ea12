"""The user's own labelled images: `<domain>/<class>/<image>`, or class folders alone."""

from collections.abc import Iterable
from pathlib import Path

from torch import Tensor

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.class_folders import class_samples, labels_for, names_by_label
from cuplot_plugin.data.corruptions.catalogue import CORRUPTIONS
from cuplot_plugin.data.image_files import images_in, subfolders
from cuplot_plugin.data.provenance import NOTE
from cuplot_plugin.data.samples import Samples
from cuplot_plugin.data.sets.image_set import DataRequest, ImageSet

_ONLY_DOMAIN = "images"  # not the folder's name, so that the folder can move
_LARGEST_SIDE = 224


def side_for(image: Tensor) -> int:
    """What images like this one are read at, for a model that names no size."""
    return min(_LARGEST_SIDE, max(image.shape[1:]))


class OwnImages(ImageSet):
    """Of no published protocol, so they are framed as their model expects."""

    def _find_classes(self, folders: Iterable[Path], domain: str, severity: int) -> None:
        """And the side, from that domain whichever is streamed, so that all runs agree."""
        self._labels, self.classes = labels_for(folders, self.request.classes)
        self.first_image = self.samples(domain, severity).read(0)
        self.side = side_for(self.first_image)

    @property
    def class_names(self) -> list[str]:
        return names_by_label(self._labels)

    def source(self) -> dict[str, Samples]:
        if folder := self.request.source_folder:
            return {"source": class_samples(folder, self._labels, upright=True)}
        return super().source()


class OwnFolder(OwnImages):
    def __init__(self, request: DataRequest) -> None:
        super().__init__(request)
        root = request.root
        children = subfolders(root) if root.is_dir() else []
        if not children:
            raise InputError(
                f"DATA_DIR {root} is no folder of folders. Point it at your images, laid out as "
                "<domain>/<class>/<image> or <class>/<image>."
            )
        if (root / NOTE).exists() and any(child.name in CORRUPTIONS for child in children):
            raise InputError(  # or its severities would pass for classes
                f"DATA_DIR {root} holds corruptions by severity. Set CORRUPTION.DATASET folder_c."
            )
        has_classes = any(images_in(child) and not subfolders(child) for child in children)
        self._folders = {_ONLY_DOMAIN: root} if has_classes else {c.name: c for c in children}
        self._find_classes(self._folders.values(), next(iter(self._folders)), 0)
        self.domains = request.chosen(self._folders, list(self._folders))

    def samples(self, domain: str, severity: int) -> Samples:
        return class_samples(self._folders[domain], self._labels, upright=True)

    def own_source(self) -> dict[str, Samples]:
        others = [name for name in self._folders if name not in self.domains]
        if not others:
            raise InputError(
                f"All of {self.folder} is in the stream, which leaves no source images. Name only "
                "the targets in CORRUPTION.TYPE, or class folders in SOURCE.DIR."
            )
        return {name: self.samples(name, 0) for name in others}
