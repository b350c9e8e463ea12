"""PACS, VLCS, OfficeHome and DomainNet: `<domain>/<class>/<image>`, as DomainBed and TSD have them.

The stream is the target domain, and the others are the source.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cuplot_plugin._errors import InputError
from cuplot_plugin._files import download
from cuplot_plugin.data._archives import unpacked
from cuplot_plugin.data._class_folders import class_samples, labels_for, names_by_label
from cuplot_plugin.data._locate import locate, named
from cuplot_plugin.data._samples import Samples
from cuplot_plugin.data.sets._image_set import DataRequest, ImageSet

_DRIVE = "https://drive.google.com/uc?id="
DOMAINNET_URL = "http://csr.bu.edu/ftp/visda/2019/multi-source/{}.zip"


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
        self.domains = self._chosen(layout.domains, layout.domains)
        found = locate(request.root, layout.folders, lambda folder: named(folder, layout.domains))
        self.folder = found or request.root / layout.folders[0]

    @property
    def class_names(self) -> list[str]:
        return names_by_label(self._labels)

    def check(self) -> None:
        if self._layout.drive_id:
            self.fetch()

    def fetch(self) -> None:
        for domain in self.domains:
            self._domain_folder(domain)

    def samples(self, domain: str, severity: int) -> Samples:
        return class_samples(self._domain_folder(domain), self._labels)

    def _own_source(self) -> dict[str, Samples]:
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
