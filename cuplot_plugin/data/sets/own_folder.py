"""The user's own labelled images, as `<domain>/<class>/<image>` or as class folders alone."""

import logging
from collections.abc import Iterable
from pathlib import Path

from torch import Tensor

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.class_folders import class_samples, labels_for, names_by_label
from cuplot_plugin.data.corruptions.registry import CORRUPTIONS
from cuplot_plugin.data.image_files import subfolders
from cuplot_plugin.data.layout import ONLY_DOMAIN, find_domain_folders, find_likely_domains
from cuplot_plugin.data.provenance import NOTE
from cuplot_plugin.data.samples import Samples
from cuplot_plugin.data.sets.image_set import DataRequest, ImageSet

_LARGEST_SIDE = 224
_logger = logging.getLogger(__name__)


def side_for(image: Tensor) -> int:
    """Return the side at which to read images like this one, for a model that names no size."""
    return min(_LARGEST_SIDE, max(image.shape[1:]))


class OwnImages(ImageSet):
    """The base of the user's own sets. They follow no protocol, so the model frames them."""

    framed_by_model = True

    def _find_classes(self, folders: Iterable[Path], domain: str, severity: int) -> None:
        """Set the labels from `folders`, and the side from the first image of one domain.

        That domain does not depend on which are streamed, so that all runs agree.
        """
        request, folders = self.request, list(folders)
        self.folder_labels, self.classes = labels_for(folders, request.classes, request.class_order)
        self._mask_absent_classes(
            {inner.name for folder in folders for inner in subfolders(folder)}
        )
        self.first_image = self.samples(domain, severity).read(0)
        self.side = side_for(self.first_image)

    def _mask_absent_classes(self, present: set[str]) -> None:
        """Rule out the classes that have no folder if the user asked, or else suggest it."""
        kept = sorted({self.folder_labels[name] for name in present})
        if len(kept) >= self.classes:
            return
        if self.request.mask_classes:
            self.mask = kept, self.classes
            self.classes = len(kept)
            self.folder_labels = {name: kept.index(self.folder_labels[name]) for name in present}
        elif not all(map(str.isdecimal, present)):
            _logger.warning(
                f"The folders have {len(kept)} of ImageNet's classes, and the model may predict "
                "any of the 1,000. To rule out the others, as for ImageNet-R, set "
                "CORRUPTION.MASK true."
            )

    @property
    def class_names(self) -> list[str]:
        return names_by_label(self.folder_labels)

    def source(self) -> dict[str, Samples]:
        folder = self.request.source_folder
        if folder is None:
            return super().source()
        # With a mask, a source folder may have classes without a label, and those are skipped.
        ignored = [inner.name for inner in subfolders(folder)] if self.mask else []
        return {"source": class_samples(folder, self.folder_labels, upright=True, ignored=ignored)}


class OwnFolder(OwnImages):
    """The data set `folder`. Its source is every domain that is not streamed."""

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
            raise InputError(  # Its severities would otherwise pass for classes.
                f"DATA_DIR {root} holds corruptions by severity. Set CORRUPTION.DATASET folder_c."
            )
        domains = find_domain_folders(children, request.domains, request.classes)
        self._folders = {folder.name: folder for folder in domains} or {ONLY_DOMAIN: root}
        self._listed: dict[str, Samples] = {}
        _warn_of_ambiguous_layout(request, children, domains)
        self._find_classes(self._folders.values(), next(iter(self._folders)), 0)
        self.domains = request.chosen(self._folders, list(self._folders))

    def samples(self, domain: str, severity: int) -> Samples:
        if domain not in self._listed:  # Listing it again would repeat its warnings.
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


def _warn_of_ambiguous_layout(
    request: DataRequest, children: list[Path], domains: list[Path]
) -> None:
    root = request.root
    if domains and (strays := [child.name for child in children if child not in domains]):
        _logger.warning(f"left out {', '.join(strays)} in {root}, with no class folders inside")
    if not (domains or request.domains) and (alike := find_likely_domains(children)):
        names = ",".join(folder.name for folder in alike)
        flat = [child.name for child in children if not subfolders(child)]
        examples = f", like {', '.join(flat[:8])}" if flat else ""
        _logger.warning(
            f"The folders in {root} are read as classes{examples}. If {names} "
            f"hold the classes, set CORRUPTION.TYPE {names}; and otherwise {ONLY_DOMAIN}."
        )
