"""The domain generalisation sets, laid out as `<domain>/<class>/<image>` like DomainBed's.

The stream has the target domains, and all other domains are the source.
"""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.archives import unpacked
from cuplot_plugin.data.class_folders import (
    class_samples,
    classes_without_images,
    labels_for,
    names_by_label,
)
from cuplot_plugin.data.locate import folders_named, locate
from cuplot_plugin.data.samples import Samples
from cuplot_plugin.data.sets.image_set import DataRequest, ImageSet
from cuplot_plugin.storage.download import download

_DRIVE_URL = "https://drive.google.com/uc?id="
DOMAINNET_URL = "http://csr.bu.edu/ftp/visda/2019/multi-source/{}.zip"
DUPLICATES = (  # the address and the SHA-256 of the list of 9,431 images that DomainBed deletes
    "https://raw.githubusercontent.com/facebookresearch/DomainBed/"
    "b93c22a1cfc3b2428398272c1a116c8de1f4139e/domainbed/misc/domain_net_duplicates.txt",
    "a52b4ab70203f4f3df381077694dba3e33ff44c26407e1c5faca76919c702770",
)
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Layout:
    """The facts by which one of these sets is found and labelled."""

    folders: tuple[str, ...]  # its usual folder name, and those that its archives unpack to
    domains: tuple[str, ...]
    classes: int
    drive_url: str = ""  # Google Drive's quotas defeat programs, so the user fetches this file.
    positive_class: str = ""  # If set, this class has the label 1, and all others have 0.


_PACS = Layout(
    ("PACS", "kfold"),
    ("art_painting", "cartoon", "photo", "sketch"),
    7,
    _DRIVE_URL + "1JFr8f805nMUelQWWmfnJR3y4_SYoN5Pd",
)
LAYOUTS = {
    "pacs": _PACS,
    "pacs_guitar": replace(_PACS, positive_class="guitar"),  # A tenth of the images are guitars.
    "vlcs": Layout(
        ("VLCS",),
        ("Caltech101", "LabelMe", "SUN09", "VOC2007"),
        5,
        _DRIVE_URL + "1skwblH1_okBwxWxmRsp9_qi15hyPpxg8",
    ),
    "office31": Layout(
        ("office31", "domain_adaptation_images"),
        ("amazon", "dslr", "webcam"),
        31,
        "https://drive.google.com/file/d/0B4IapRTv9pJ1WGZVd1VDMmhwdlE/view"
        "?resourcekey=0-gNMHVtZfRAyO_t2_WrOunA",
    ),
    "office_home": Layout(
        ("OfficeHome", "OfficeHomeDataset_10072016"),
        ("Art", "Clipart", "Product", "RealWorld"),
        65,
        _DRIVE_URL + "1uY0pj7oFsjMxRwaD3Sxy0jgel0fsYXLC",
    ),
    "domainnet": Layout(
        ("DomainNet",), ("clipart", "infograph", "painting", "quickdraw", "real", "sketch"), 345
    ),
}


class DomainGeneralisation(ImageSet):
    """Any of the sets in `LAYOUTS`. Only DomainNet can be downloaded without a browser."""

    side = 224

    def __init__(self, request: DataRequest) -> None:
        super().__init__(request)
        layout = self._layout = LAYOUTS[request.name]
        self.classes = request.classes or (2 if layout.positive_class else layout.classes)
        self.domains = request.chosen(layout.domains, layout.domains)
        found = locate(
            request.root, layout.folders, lambda path: folders_named(path, layout.domains)
        )
        self.folder = found or request.root / layout.folders[0]

    @classmethod
    def known_domains(cls, name: str) -> tuple[str, ...]:
        return LAYOUTS[name].domains

    @property
    def class_names(self) -> list[str]:
        if self._layout.positive_class:
            return ["other", self._layout.positive_class]
        return names_by_label(self._labels)

    def check(self) -> None:
        if self._layout.drive_url:
            self.fetch()  # For these sets it downloads nothing, and only refuses a missing domain.

    @property
    def must_download(self) -> bool:
        return not all(folders_named(self.folder, [domain]) for domain in self.domains)

    def fetch(self) -> None:
        for domain in self.domains:
            self._fetch_domain(domain)

    def samples(self, domain: str, severity: int) -> Samples:
        folder, prefix = self._fetch_domain(domain), f"{domain}/"
        duplicates = {
            name.removeprefix(prefix) for name in self._duplicates if name.startswith(prefix)
        }
        samples = class_samples(folder, self._labels, without=duplicates)
        # This is no error, since a domain may lack a class, and an empty folder keeps its rank.
        if empty := classes_without_images(samples, self._labels):
            _logger.warning(
                f"{folder} has no images of {len(empty)} of the {len(self._labels)} classes, such "
                f"as {empty[0]}. Unless the published domain lacks them too, unpack it again."
            )
        return samples

    def own_source(self) -> dict[str, Samples]:
        others = [name for name in self._layout.domains if name not in self.domains]
        if not others:
            raise InputError(
                f"Every domain of {self.request.name} is a target, which leaves no source. Name "
                "one in CORRUPTION.TYPE."
            )
        for name in others:  # Labels are ranked over all the domains, so those come first.
            self._fetch_domain(name)
        return {name: self.samples(name, 0) for name in others}

    @cached_property
    def _labels(self) -> dict[str, int]:
        """The class folders' labels, from all the domains on disk, since one may lack a class."""
        layout = self._layout
        folders = [_find_class_root(path) for path in folders_named(self.folder, layout.domains)]
        if not layout.positive_class:
            return dict(labels_for(folders, self.classes)[0])
        names, _ = labels_for(folders, layout.classes)
        if layout.positive_class not in names:
            raise InputError(
                f"{folders[0]} has no folder {layout.positive_class}. Give the class folders "
                "their published names."
            )
        return {name: int(name == layout.positive_class) for name in names}

    @cached_property
    def _duplicates(self) -> list[str]:
        """DomainNet's duplicates, as `<domain>/<class>/<image>`. They are skipped, not deleted."""
        if self.request.name != "domainnet":
            return []
        url, sha256 = DUPLICATES
        path = self.folder / PurePosixPath(url).name
        try:
            if not path.exists():
                download(url, path, f"sha256:{sha256}")
        except (InputError, OSError) as error:  # DomainBed's own copy of the set needs no list.
            _logger.warning(f"Any duplicates in DomainNet stay in, for want of their list. {error}")
            return []
        return path.read_text("utf-8-sig", "replace").splitlines()

    def _fetch_domain(self, domain: str) -> Path:
        """Return the folder of the domain's class folders, after downloading it if necessary."""
        if not folders_named(self.folder, [domain]):
            if url := self._layout.drive_url:
                raise InputError(
                    f"There is no {self.folder / domain}. Get {url} in a browser "
                    f"and unpack it in {self.request.root}, or correct DATA_DIR."
                )
            self._download_domainnet(domain)
        return _find_class_root(folders_named(self.folder, [domain])[0])

    def _download_domainnet(self, domain: str) -> None:
        # No checksum is published, but a zip file has one of its own for each member.
        archive = self.folder / f"{domain}.zip"
        name = f"groundtruth/{domain}" if domain in ("clipart", "painting") else domain
        download(DOMAINNET_URL.format(name), archive)
        with unpacked(archive, depth=3) as staging:
            if not (staging / domain).is_dir():
                raise InputError(f"{archive} holds no folder {domain}. Delete it, and try again.")
            if not (self.folder / domain).exists():  # Another job may have finished first.
                (staging / domain).replace(self.folder / domain)


def _find_class_root(domain: Path) -> Path:
    """Return the folder that holds the classes. Office-31's archive puts them in `images`."""
    return domain / "images" if (domain / "images").is_dir() else domain
