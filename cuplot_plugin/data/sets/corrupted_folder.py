"""The user's own images under corruptions, laid out as `<corruption>/<severity>/<class>/<image>`.

The clean images may stand beside them, as `clean/<class>/<image>`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor
from torchvision.transforms.v2 import functional as F

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.text import domain_name
from cuplot_plugin.data.class_folders import class_samples
from cuplot_plugin.data.corruptions.registry import BENCHMARK, CLEAN, CORRUPTIONS, HELD_OUT
from cuplot_plugin.data.image_files import subfolders
from cuplot_plugin.data.provenance import read_note
from cuplot_plugin.data.samples import Indices, Samples
from cuplot_plugin.data.sets.image_set import DataRequest, Part
from cuplot_plugin.data.sets.own_folder import OwnImages


class CorruptedFolder(OwnImages):
    """The data set `folder_c`, which reads the folders that `cuplot corrupt` writes."""

    graded = True
    domains: Sequence[str] = BENCHMARK
    held_out = HELD_OUT
    ungraded = (CLEAN,)

    def __init__(self, request: DataRequest) -> None:
        super().__init__(request)
        root = request.root
        self._folders = {
            (name, int(level.name)): level
            for name in CORRUPTIONS
            if (root / name).is_dir()
            for level in subfolders(root / name)
            if level.name.isdecimal()
        }
        if not self._folders:
            raise InputError(
                f"DATA_DIR {root} has no <corruption>/<severity>/<class>/<image>. Point it at the "
                "--out of `cuplot corrupt`; or if that holds arrays, use a config of cifar10_c and "
                "set MODEL.NUM_CLASSES."
            )
        self._note = read_note(root)
        present = list(dict.fromkeys(name for name, _ in self._folders))
        default = [name for name in present if name in BENCHMARK] or present
        self.domains = request.chosen([*CORRUPTIONS, CLEAN], default)
        first = next(filter(self._is_finished, self._folders), next(iter(self._folders)))
        self._find_classes(self._folders.values(), *first)
        self.side = min(self.first_image.shape[1:])

    def frame(self, image: Tensor, side: int) -> Tensor:
        """Crop the central square, as in ImageNet-C. Squashing would smooth a corruption away."""
        return F.center_crop(F.resize(image, [side]), [side])

    def samples(self, domain: str, severity: int) -> Samples:
        if domain == CLEAN:
            if not (self.folder / CLEAN).is_dir():
                raise InputError(
                    f"There is no {self.folder / CLEAN}. Put the class folders that you corrupted "
                    f"there, or leave {CLEAN} out of CORRUPTION.TYPE."
                )
            return class_samples(self.folder / CLEAN, self.folder_labels, upright=True)
        part = domain, severity
        if part not in self._folders or not self._is_finished(part):
            raise InputError(
                f"{self.folder} lacks {domain} at severity {severity}, or some of its images. Run "
                "`cuplot corrupt` for it, or change CORRUPTION.TYPE or CORRUPTION.SEVERITY. "
                f"Tuning streams {', '.join(HELD_OUT)}, unless CORRUPTION.TYPE names fewer."
            )
        return class_samples(self._folders[part], self.folder_labels)

    def provenance(self, streamed: Mapping[Part, tuple[Samples, Indices]]) -> dict[str, Any]:
        record, note = super().provenance(streamed), self._note
        corrupted = {part: samples for part, (samples, _) in streamed.items() if part[0] != CLEAN}
        if note["origin"] != "regenerated" or not corrupted:
            return record
        for part, samples in corrupted.items():
            if samples.digest(np.arange(len(samples))) != note["files"].get(domain_name(*part)):
                return record
        approximated = [name for name in note["approximated"] if name in self.domains]
        return record | {"origin": "regenerated", "approximated": approximated}

    def _is_finished(self, part: Part) -> bool:
        """Return whether a domain is whole. The note lists ours only once they are."""
        return self._note["origin"] != "regenerated" or domain_name(*part) in self._note["files"]
