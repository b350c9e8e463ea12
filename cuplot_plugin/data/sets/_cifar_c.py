"""CIFAR-10-C, CIFAR-100-C and CIFAR-10-M35, and the demo's digits in the same layout."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torchvision import datasets

from cuplot_plugin._errors import InputError
from cuplot_plugin._files import download
from cuplot_plugin.data._archives import unpacked
from cuplot_plugin.data._locate import locate
from cuplot_plugin.data._safe_pickle import read_pickle
from cuplot_plugin.data._samples import ArraySamples, Indices, Samples
from cuplot_plugin.data.corruptions._catalogue import BENCHMARK, CORRUPTIONS
from cuplot_plugin.data.corruptions._filters import SIDE
from cuplot_plugin.data.sets._cifar_arrays import CorruptionFolder
from cuplot_plugin.data.sets._cifar_releases import RELEASES, fetch_folder, find_folder
from cuplot_plugin.data.sets._image_set import DataRequest, ImageSet, Part

# For their addresses, checksums and file names. Their own readers unpickle without a guard.
_CLEAN: dict[str, Any] = {"cifar10": datasets.CIFAR10, "cifar100": datasets.CIFAR100}


class CifarC(ImageSet):
    graded = fixed_side = True
    side = SIDE

    def __init__(self, request: DataRequest) -> None:
        super().__init__(request)
        if request.name == "cifar10_m35":
            self.severities = (3, 5)
        self._release = RELEASES[request.name.replace("_m35", "_c")]
        self.classes = request.classes or self._release.classes
        self.domains = self._chosen(CORRUPTIONS, BENCHMARK)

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
        if self._release.source not in _CLEAN:
            raise InputError(f"{self.request.name} has no source images. Set SOURCE.DIR.")
        clean, root = _CLEAN[self._release.source], self.request.root
        names = [name for name, _ in clean.train_list]
        folder = locate(root, [clean.base_folder], lambda folder: (folder / names[0]).is_file())
        if folder is None:
            download(clean.url, root / clean.filename, f"md5:{clean.tgz_md5}")
            with unpacked(root / clean.filename, depth=2) as staging:
                folder = root / clean.base_folder
                if not (folder / names[0]).exists():  # another job may have finished first
                    (staging / clean.base_folder).replace(folder)
        try:
            files = [read_pickle(folder / name) for name in names]
            images = np.concatenate([file["data"] for file in files]).reshape(-1, 3, SIDE, SIDE)
            labels = np.concatenate([file.get("labels") or file["fine_labels"] for file in files])
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{folder} is not the published {self._release.source} ({error}). Move it away to "
                "download that."
            ) from error
        return {
            self._release.source: ArraySamples(images.transpose(0, 2, 3, 1), labels.astype(int))
        }
