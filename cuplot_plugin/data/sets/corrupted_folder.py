"""The user's own images under corruptions: `<corruption>/<severity>/<class>/<image>`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor
from torchvision.transforms.v2 import functional as F

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.text import domain_name
from cuplot_plugin.data.class_folders import class_samples
from cuplot_plugin.data.corruptions.registry import BENCHMARK, CORRUPTIONS, HELD_OUT
from cuplot_plugin.data.image_files import subfolders
from cuplot_plugin.data.provenance import read_note
from cuplot_plugin.data.samples import Indices, Samples
from cuplot_plugin.data.sets.image_set import DataRequest, Part
from cuplot_plugin.data.sets.own_folder import OwnImages


class CorruptedFolder(OwnImages):
    graded = True
    domains: Sequence[str] = BENCHMARK
    held_out = HELD_OUT

    def __init__(self, request: DataRequest) -> None:
        super().__init__(request)
        root = request.root
        self._folders = {
            (name, int(inner.name)): inner
            for name in CORRUPTIONS
            if (root / name).is_dir()
            for inner in subfolders(root / name)
            if inner.name.isdecimal()
        }
        if not self._folders:
            raise InputError(
                f"DATA_DIR {root} has no <corruption>/<severity>/<class>/<image>. Point it at the "
                "--out of `cuplot corrupt`; or if that holds arrays, use a config of cifar10_c and "
                "set MODEL.NUM_CLASSES."
            )
        self._note = read_note(root)
        present = list(dict.fromkeys(name for name, _ in self._folders))
        self.domains = request.chosen(
            CORRUPTIONS, [n for n in present if n in BENCHMARK] or present
        )
        finished = [part for part in self._folders if self._is_finished(part)]
        self._find_classes(self._folders.values(), *(finished or list(self._folders))[0])
        self.side = min(self.first_image.shape[1:])

    def frame(self, image: Tensor, side: int) -> Tensor:
        """The central square, as in ImageNet-C: resizing would smooth a corruption away."""
        return F.center_crop(F.resize(image, [side]), [side])

    def samples(self, domain: str, severity: int) -> Samples:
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
        if note["origin"] == "regenerated" and all(
            samples.digest(np.arange(len(samples))) == note["files"].get(domain_name(*part))
            for part, (samples, _) in streamed.items()
        ):
            approximated = [name for name in note["approximated"] if name in self.domains]
            record |= {"origin": "regenerated", "approximated": approximated}
        return record

    def _is_finished(self, part: Part) -> bool:
        return self._note["origin"] != "regenerated" or domain_name(*part) in self._note["files"]
