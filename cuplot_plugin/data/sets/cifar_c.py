"""CIFAR-10-C, CIFAR-100-C and CIFAR-10-M35, and the demo's digits in the same layout."""

from collections.abc import Mapping
from typing import Any

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.clean_cifar import CLEAN_CIFAR, clean_cifar
from cuplot_plugin.data.corruptions.filters import SIDE
from cuplot_plugin.data.corruptions.registry import BENCHMARK, CLEAN, HELD_OUT
from cuplot_plugin.data.samples import Indices, Samples
from cuplot_plugin.data.sets.cifar_arrays import CifarArrays
from cuplot_plugin.data.sets.cifar_releases import fetch_folder, find_folder, release_of
from cuplot_plugin.data.sets.image_set import DataRequest, ImageSet, Part


class CifarC(ImageSet):
    """Any set in the CIFAR-C layout. Its domain `clean` is the published CIFAR test set."""

    graded = fixed_side = True
    domains, held_out = BENCHMARK, HELD_OUT
    ungraded = (CLEAN,)
    side = SIDE

    def __init__(self, request: DataRequest) -> None:
        super().__init__(request)
        if request.name == "cifar10_m35":
            self.severities = (3, 5)
        self._release = release_of(request.name)
        self.classes = request.classes or self._release.classes
        self._corruptions = [name for name in self.domains if name != CLEAN]
        if CLEAN in self.domains and self._release.source not in CLEAN_CIFAR:
            raise InputError(f"{request.name} has no clean images. Name corruptions alone.")

    @property
    def must_download(self) -> bool:
        return bool(self._corruptions) and find_folder(self._release, self.request.root) is None

    def check(self) -> None:
        if self._corruptions and (folder := find_folder(self._release, self.request.root)):
            CifarArrays(folder, self._corruptions, self.classes)

    def fetch(self) -> None:
        release, root = self._release, self.request.root
        if self._corruptions:
            self.folder = find_folder(release, root) or fetch_folder(release, root)
            self._arrays = CifarArrays(self.folder, self._corruptions, self.classes)
        if CLEAN in self.domains:
            # The clean set stands beside the corruptions' folder, where `cuplot corrupt` puts it.
            if self._corruptions and self.folder == root:
                root = root.parent
            self._clean = clean_cifar(release.source, root, "test")

    def samples(self, domain: str, severity: int) -> Samples:
        return self._clean if domain == CLEAN else self._arrays.samples(domain, severity)

    def provenance(self, streamed: Mapping[Part, tuple[Samples, Indices]]) -> dict[str, Any]:
        if CLEAN not in self.domains:
            return self._arrays.provenance(self._release)
        clean = super().provenance({(CLEAN, 0): streamed[CLEAN, 0]})
        if not self._corruptions:
            return clean
        corrupted = self._arrays.provenance(self._release)
        return corrupted | {"sha256": corrupted["sha256"] | clean["sha256"]}

    def own_source(self) -> Mapping[str, Samples]:
        if (name := self._release.source) not in CLEAN_CIFAR:
            return super().own_source()
        return {name: clean_cifar(name, self.request.root, "train")}
