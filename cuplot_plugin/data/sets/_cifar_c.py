"""CIFAR-10-C, CIFAR-100-C and CIFAR-10-M35, and the demo's digits in the same layout."""

from collections.abc import Mapping
from typing import Any

from cuplot_plugin._errors import InputError
from cuplot_plugin.data._clean_cifar import CLEAN_CIFAR, clean_cifar
from cuplot_plugin.data._samples import Indices, Samples
from cuplot_plugin.data.corruptions._catalogue import BENCHMARK, CORRUPTIONS
from cuplot_plugin.data.corruptions._filters import SIDE
from cuplot_plugin.data.sets._cifar_arrays import CorruptionFolder
from cuplot_plugin.data.sets._cifar_releases import fetch_folder, find_folder, release_of
from cuplot_plugin.data.sets._image_set import DataRequest, ImageSet, Part


class CifarC(ImageSet):
    graded = fixed_side = True
    side = SIDE

    def __init__(self, request: DataRequest) -> None:
        super().__init__(request)
        if request.name == "cifar10_m35":
            self.severities = (3, 5)
        self._release = release_of(request.name)
        self.classes = request.classes or self._release.classes
        self.domains = request.chosen(CORRUPTIONS, BENCHMARK)

    @property
    def must_download(self) -> bool:
        return find_folder(self._release, self.request.root) is None

    def check(self) -> None:
        if folder := find_folder(self._release, self.request.root):
            CorruptionFolder(folder, self.domains, self.classes)

    def fetch(self) -> None:
        release, root = self._release, self.request.root
        self.folder = find_folder(release, root) or fetch_folder(release, root)
        self._arrays = CorruptionFolder(self.folder, self.domains, self.classes)

    def samples(self, domain: str, severity: int) -> Samples:
        return self._arrays.samples(domain, severity)

    def provenance(self, streamed: Mapping[Part, tuple[Samples, Indices]]) -> dict[str, Any]:
        return self._arrays.provenance(self._release)

    def _own_source(self) -> dict[str, Samples]:
        if (name := self._release.source) not in CLEAN_CIFAR:
            raise InputError(f"{self.request.name} has no source images. Set SOURCE.DIR.")
        return {name: clean_cifar(name, self.request.root, "train")}
