"""PACS, VLCS, OfficeHome and DomainNet: `<domain>/<class>/<image>`, as DomainBed and TSD have them.

The stream is the target domain, and the others are the source.
"""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.archives import unpacked
from cuplot_plugin.data.class_folders import class_samples, labels_for, names_by_label
from cuplot_plugin.data.locate import locate, named
from cuplot_plugin.data.samples import Samples
from cuplot_plugin.data.sets.image_set import DataRequest, ImageSet
from cuplot_plugin.storage.download import download

_DRIVE = "https://drive.google.com/uc?id="
DOMAINNET_URL = "http://csr.bu.edu/ftp/visda/2019/multi-source/{}.zip"
DUPLICATES = (  # the address and the SHA-256 of the 9,431 images that DomainBed deletes
    "https://raw.githubusercontent.com/facebookresearch/DomainBed/"
    "b93c22a1cfc3b2428398272c1a116c8de1f4139e/domainbed/misc/domain_net_duplicates.txt",
    "a52b4ab70203f4f3df381077694dba3e33ff44c26407e1c5faca76919c702770",
)
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Layout:
    folders: tuple[str, ...]  # the usual name, and those that archives unpack to
    domains: tuple[str, ...]
    classes: int
    drive_id: str = ""  # of DomainBed's copy; Drive's quotas make it no link for a program


LAYOUTS = {
    "pacs": Layout(
        ("PACS", "kfold"),
        ("art_painting", "cartoon", "photo", "sketch"),
        7,
        "1JFr8f805nMUelQWWmfnJR3y4_SYoN5Pd",
    ),
    "vlcs": Layout(
        ("VLCS",),
        ("Caltech101", "LabelMe", "SUN09", "VOC2007"),
        5,
        "1skwblH1_okBwxWxmRsp9_qi15hyPpxg8",
    ),
    "office_home": Layout(
        ("OfficeHome", "OfficeHomeDataset_10072016"),
        ("Art", "Clipart", "Product", "RealWorld"),
        65,
        "1uY0pj7oFsjMxRwaD3Sxy0jgel0fsYXLC",
    ),
    "domainnet": Layout(
        ("DomainNet",), ("clipart", "infograph", "painting", "quickdraw", "real", "sketch"), 345
    ),
}


class DomainGeneralisation(ImageSet):
    side = 224

    def __init__(self, request: DataRequest) -> None:
        super().__init__(request)
        layout = self._layout = LAYOUTS[request.name]
        self.classes = request.classes or layout.classes
        self.domains = request.chosen(layout.domains, layout.domains)
        found = locate(request.root, layout.folders, lambda folder: named(folder, layout.domains))
        self.folder = found or request.root / layout.folders[0]

    @classmethod
    def known_domains(cls, name: str) -> tuple[str, ...]:
        return LAYOUTS[name].domains

    @property
    def class_names(self) -> list[str]:
        return names_by_label(self._labels)

    def check(self) -> None:
        if self._layout.drive_id:
            self.fetch()

    @property
    def must_download(self) -> bool:
        return not all(named(self.folder, [domain]) for domain in self.domains)

    def fetch(self) -> None:
        for domain in self.domains:
            self._domain_folder(domain)

    def samples(self, domain: str, severity: int) -> Samples:
        folder, own = self._domain_folder(domain), f"{domain}/"
        without = {name.removeprefix(own) for name in self._duplicates if name.startswith(own)}
        return class_samples(folder, self._labels, without=without)

    def own_source(self) -> dict[str, Samples]:
        others = [name for name in self._layout.domains if name not in self.domains]
        if not others:
            raise InputError(
                f"Every domain of {self.request.name} is a target, which leaves no source. Name "
                "one in CORRUPTION.TYPE."
            )
        for name in others:
            self._domain_folder(name)
        return {name: self.samples(name, 0) for name in others}

    @cached_property
    def _labels(self) -> dict[str, int]:
        """From all the domains at hand, since one may lack a class."""
        return dict(labels_for(named(self.folder, self._layout.domains), self.classes)[0])

    @cached_property
    def _duplicates(self) -> list[str]:
        """DomainNet's, as `<domain>/<class>/<image>`. They are passed over, and not deleted."""
        if self.request.name != "domainnet":
            return []
        url, sha256 = DUPLICATES
        path = self.folder / PurePosixPath(url).name
        try:
            if not path.exists():
                download(url, path, f"sha256:{sha256}")
        except (InputError, OSError) as error:  # DomainBed's own copy of the set needs no list
            _logger.warning(f"Any duplicates in DomainNet stay in, for want of their list. {error}")
            return []
        return path.read_text("utf-8-sig", "replace").splitlines()

    def _domain_folder(self, domain: str) -> Path:
        if not named(self.folder, [domain]):
            if self._layout.drive_id:
                raise InputError(
                    f"There is no {self.folder / domain}. Get {_DRIVE}{self._layout.drive_id} in a "
                    f"browser and unpack it in {self.request.root}, or correct DATA_DIR."
                )
            self._download(domain)
        return named(self.folder, [domain])[0]

    def _download(self, domain: str) -> None:
        """No checksum is published. A zip file has one of its own for each member."""
        archive = self.folder / f"{domain}.zip"
        cleaned = "groundtruth/" * (domain in ("clipart", "painting"))
        download(DOMAINNET_URL.format(cleaned + domain), archive)
        with unpacked(archive, depth=3) as staging:
            if not (staging / domain).is_dir():
                raise InputError(f"{archive} holds no folder {domain}. Delete it, and try again.")
            if not (self.folder / domain).exists():  # another job may have finished first
                (staging / domain).replace(self.folder / domain)
