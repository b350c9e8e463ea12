"""The user's own labelled images: `<domain>/<class>/<image>`, or class folders alone."""

import logging
from collections.abc import Iterable
from pathlib import Path

from torch import Tensor

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.class_folders import class_samples, labels_for, names_by_label
from cuplot_plugin.data.corruptions.registry import CORRUPTIONS
from cuplot_plugin.data.image_files import subfolders
from cuplot_plugin.data.layout import ONLY_DOMAIN, domains_among, like_domains
from cuplot_plugin.data.provenance import NOTE
from cuplot_plugin.data.samples import Samples
from cuplot_plugin.data.sets.image_set import DataRequest, ImageSet

_LARGEST_SIDE = 224
_logger = logging.getLogger(__name__)


def side_for(image: Tensor) -> int:
    """What images like this one are read at, for a model that names no size."""
    return min(_LARGEST_SIDE, max(image.shape[1:]))


class OwnImages(ImageSet):
    """Of no published protocol, so they are framed as their model expects."""

    framed_by_model = True

    def _find_classes(self, folders: Iterable[Path], domain: str, severity: int) -> None:
        """And the side, from that domain whichever is streamed, so that all runs agree."""
        request, folders = self.request, list(folders)
        self.folder_labels, self.classes = labels_for(folders, request.classes, request.class_order)
        self._consider_a_mask({inner.name for folder in folders for inner in subfolders(folder)})
        self.first_image = self.samples(domain, severity).read(0)
        self.side = side_for(self.first_image)

    def _consider_a_mask(self, present: set[str]) -> None:
        kept = sorted({self.folder_labels[name] for name in present})
        if len(kept) < self.classes and self.request.mask_classes:
            self.mask, self.classes = (kept, self.classes), len(kept)
            self.folder_labels = {name: kept.index(self.folder_labels[name]) for name in present}
        elif len(kept) < self.classes and not all(map(str.isdecimal, present)):
            _logger.warning(
                f"The folders have {len(kept)} of ImageNet's classes, and the model may predict "
                "any of the 1,000. To rule out the others, as for ImageNet-R, set "
                "CORRUPTION.MASK true."
            )

    @property
    def class_names(self) -> list[str]:
        return names_by_label(self.folder_labels)

    def source(self) -> dict[str, Samples]:
        if folder := self.request.source_folder:
            ruled_out = {inner.name for inner in subfolders(folder) if self.mask}
            return {"source": class_samples(folder, self.folder_labels, True, ignored=ruled_out)}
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
        domains = domains_among(children, request.domains, request.classes)
        self._folders = {folder.name: folder for folder in domains} or {ONLY_DOMAIN: root}
        self._listed: dict[str, Samples] = {}
        _log_doubts(request, children, domains)
        self._find_classes(self._folders.values(), next(iter(self._folders)), 0)
        self.domains = request.chosen(self._folders, list(self._folders))

    def samples(self, domain: str, severity: int) -> Samples:
        if domain not in self._listed:  # once, and so are its warnings
            folder = self._folders[domain]
            self._listed[domain] = class_samples(folder, self.folder_labels, upright=True)
        return self._listed[domain]

    def own_source(self) -> dict[str, Samples]:
        others = [name for name in self._folders if name not in self.domains]
        if not others:
            raise InputError(
                f"All of {self.folder} is in the stream, which leaves no source images. Name only "
                "the targets in CORRUPTION.TYPE, or class folders in SOURCE.DIR."
            )
        return {name: self.samples(name, 0) for name in others}


def _log_doubts(request: DataRequest, children: list[Path], domains: list[Path]) -> None:
    root = request.root
    if domains and (strays := [child.name for child in children if child not in domains]):
        _logger.warning(f"left out {', '.join(strays)} in {root}, with no class folders inside")
    if not (domains or request.domains) and (alike := like_domains(children)):
        names = ",".join(folder.name for folder in alike)
        flat = ", ".join([child.name for child in children if not subfolders(child)][:8])
        _logger.warning(
            f"The folders in {root} are read as classes{f', like {flat}' * bool(flat)}. If {names} "
            f"hold the classes, set CORRUPTION.TYPE {names}; and otherwise {ONLY_DOMAIN}."
        )
