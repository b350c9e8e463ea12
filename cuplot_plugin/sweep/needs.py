"""The models and the regenerated data that a study names, and which of them are missing."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cuplot_plugin.base.paths import user_path
from cuplot_plugin.base.text import domain_name
from cuplot_plugin.config.load import KEY_IN_PATH
from cuplot_plugin.config.schema import DEFAULTS
from cuplot_plugin.data.clean_cifar import CLEAN_CIFAR
from cuplot_plugin.data.clean_images import (
    DEFAULT_SIDE,
    CleanImages,
    check_source,
    read_clean_images,
)
from cuplot_plugin.data.corruptions.registry import BENCHMARK, CORRUPTIONS, SEVERITIES
from cuplot_plugin.data.provenance import read_note
from cuplot_plugin.data.regenerate import holds_corruptions, plan_note, regenerate
from cuplot_plugin.data.sets.cifar_c import CifarC
from cuplot_plugin.data.sets.cifar_releases import find_folder, release_of
from cuplot_plugin.data.sets.corrupted_folder import CorruptedFolder
from cuplot_plugin.data.sets.registry import data_set_class
from cuplot_plugin.experiment.inputs import data_request
from cuplot_plugin.sweep.jobs import Job

_OWN_FOLDER = "regenerated"
_OF_THE_MACHINE = ("CKPT_DIR", "DEVICE", "SOURCE.NUM_WORKERS")
_OF_THE_DATA = ("DATA_DIR", "SOURCE.DIR", "MODEL.NUM_CLASSES", "CORRUPTION.CLASS_ORDER")


@dataclass(frozen=True)
class Needs:
    models: Sequence[Job] = ()  # configs for `cuplot train`
    clean_images: Sequence[Path] = ()  # as `cuplot corrupt` takes them
    side: int | None = None  # its --side, unless a folder that is there has its own


@dataclass
class Corruptions:
    """That a folder lacks."""

    clean_images: Path
    side: int | None
    folder: Path
    layout: str
    names: list[str] = field(default_factory=list)
    severities: set[int] = field(default_factory=set)

    def __str__(self) -> str:
        return f"{len(self.names)} corruptions of {self.clean_images} into {self.folder}"

    def check(self) -> None:
        """What is there must be of the same images. A published set is not downloaded for this."""
        if self.clean_images.exists() and holds_corruptions(self.folder):
            clean, seed, constants = self._recipe()
            plan_note(clean, self.folder, seed, constants=constants, layout=self.layout)

    def write(self) -> None:
        clean, seed, constants = self._recipe()
        severities = sorted(self.severities)
        regenerate(clean, self.folder, self.names, seed, severities, constants, self.layout)

    def _recipe(self) -> tuple[CleanImages, int, str | None]:
        """As what is there has it."""
        note = read_note(self.folder)
        side = note.get("side", DEFAULT_SIDE) if self.side is None else self.side
        clean = read_clean_images(self.clean_images, self.folder, side, note.get("class_order", ""))
        return clean, note.get("seed", 0), note.get("constants")


def with_data_folder(job: Job) -> Job:
    """Regenerated data stays out of the place that the released set is downloaded to."""
    if "DATA_DIR" in job.values:
        return job
    request, own = data_request(job.cfg), Path(_OWN_FOLDER)
    if data_set_class(request.name) is CifarC:
        release = release_of(request.name)
        if (request.root / release.folder).exists() and not (own / release.folder).exists():
            return job
        return Job(job.name, job.values | {"DATA_DIR": _OWN_FOLDER})
    return job


def missing_models(needs: Needs, jobs: Sequence[Job]) -> dict[Path, Job]:
    """By its file, the training of each absent checkpoint that one of the named configs writes."""
    trainings: dict[Path, Job] = {}
    for job in jobs if needs.models else ():
        path = absent_checkpoint(job)
        if path is None or path in trainings:
            continue
        for training in (_for_job(model, job) for model in needs.models):
            cfg = training.cfg
            if (user_path(cfg.MODEL.CKPT_PATH), cfg.MODEL.ARCH) == (path, job.cfg.MODEL.ARCH):
                trainings.setdefault(path, training)
    return trainings


def absent_checkpoint(job: Job) -> Path | None:
    named = job.cfg.MODEL.CKPT_PATH
    return user_path(named) if named and not user_path(named).exists() else None


def missing_corruptions(needs: Needs, jobs: Sequence[Job]) -> list[Corruptions]:
    """Nothing is added to a folder of other origin, such as the released set."""
    missing: dict[Path, Corruptions] = {}
    for cfg in (job.cfg for job in jobs):
        request = data_request(cfg)
        kind = data_set_class(request.name)
        if kind is CifarC:
            release, layout = release_of(request.name), "arrays"
            folder = find_folder(release, request.root) or request.root / release.folder
            clean_images = _clean_images_for(needs, release.source)
        elif kind is CorruptedFolder:
            folder, layout = request.root, "folders"
            clean_images = _clean_images_for(needs, None)
        else:
            continue
        if clean_images is None:
            continue
        note = read_note(folder)
        if note["origin"] != "regenerated" and holds_corruptions(folder):
            continue
        severities = SEVERITIES if "gradual" in cfg.SETTING else cfg.CORRUPTION.SEVERITY
        lack = Corruptions(clean_images, needs.side, folder, layout)
        lack = missing.setdefault(folder, lack)
        chosen = request.chosen([*CORRUPTIONS, *kind.ungraded], BENCHMARK)
        for name in (name for name in chosen if name in CORRUPTIONS):
            if layout == "arrays":
                whole = (folder / f"{name}.npy").exists()
            else:
                whole = all(domain_name(name, one) in note["files"] for one in severities)
            if not whole:
                lack.names += [name] * (name not in lack.names)
                lack.severities |= set(severities)
    for lack in missing.values():
        if lack.names:
            check_source(lack.clean_images)
        lack.check()
    return [lack for lack in missing.values() if lack.names]


def _clean_images_for(needs: Needs, published: str | None) -> Path | None:
    """Return the images to corrupt: a CIFAR set's `published` ones, or else the user's own."""
    if published is not None and Path(published) in needs.clean_images:
        return Path(published)
    own = [path for path in needs.clean_images if str(path) not in CLEAN_CIFAR]
    if published is None:  # `folder_c` takes a CIFAR set too, if the study names nothing else.
        return next(iter([*own, *needs.clean_images]), None)
    return next(iter(own), None)


def _for_job(model: Job, job: Job) -> Job:
    """The training config, with the job's folders, and with what names its checkpoint."""
    own: dict[str, Any] = DEFAULTS | model.values
    given: dict[str, Any] = DEFAULTS | job.values
    keys = [*_OF_THE_MACHINE, *KEY_IN_PATH.findall(own["MODEL.CKPT_PATH"])]
    keys += _OF_THE_DATA * (own["CORRUPTION.DATASET"] == given["CORRUPTION.DATASET"])
    return Job(
        model.name, model.values | {key: job.values[key] for key in keys if key in job.values}
    )
