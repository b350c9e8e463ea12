"""The models and the regenerated data that a study names, and which of them are missing."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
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

_REGENERATED = "regenerated"  # This is the default DATA_DIR for regenerated CIFAR sets.
# A training takes these keys from the job that needs it, and the data keys if it has that data.
_MACHINE_KEYS = ("CKPT_DIR", "DEVICE", "SOURCE.NUM_WORKERS")
_DATA_KEYS = ("DATA_DIR", "SOURCE.DIR", "MODEL.NUM_CLASSES", "CORRUPTION.CLASS_ORDER")


@dataclass(frozen=True)
class Needs:
    """A study's section `needs`."""

    models: Sequence[Job] = ()  # These are configs for `cuplot train`.
    clean_images: Sequence[Path] = ()  # These are inputs of `cuplot corrupt`.
    side: int | None = None  # This is its --side. By default, an existing folder keeps its own.


@dataclass
class MissingCorruptions:
    """The corruptions that one folder lacks."""

    clean_images: Path
    side: int | None
    folder: Path
    layout: str
    names: list[str] = field(default_factory=list)
    severities: set[int] = field(default_factory=set)

    def __str__(self) -> str:
        return f"{len(self.names)} corruptions of {self.clean_images} into {self.folder}"

    def check(self) -> None:
        """Refuse a folder that was made from other images. Nothing is downloaded for this."""
        if self.names:
            check_source(self.clean_images)
        if self.clean_images.exists() and holds_corruptions(self.folder):
            clean, seed, constants = self._read_inputs()
            plan_note(clean, self.folder, seed, constants=constants, layout=self.layout)

    def write(self) -> None:
        clean, seed, constants = self._read_inputs()
        severities = sorted(self.severities)
        regenerate(clean, self.folder, self.names, seed, severities, constants, self.layout)

    def _read_inputs(self) -> tuple[CleanImages, int, str | None]:
        """Return the clean images, the seed and the constants, as the folder has them so far."""
        note = read_note(self.folder)
        side = note.get("side", DEFAULT_SIDE) if self.side is None else self.side
        clean = read_clean_images(self.clean_images, self.folder, side, note.get("class_order", ""))
        return clean, note.get("seed", 0), note.get("constants")


def with_data_folder(job: Job) -> Job:
    """Return the job with a DATA_DIR that keeps regenerated data apart from the released set."""
    request = data_request(job.cfg)
    if "DATA_DIR" in job.values or data_set_class(request.name) is not CifarC:
        return job
    name = release_of(request.name).folder
    if (request.root / name).exists() and not Path(_REGENERATED, name).exists():
        return job
    return Job(job.name, job.values | {"DATA_DIR": _REGENERATED})


def absent_checkpoint(job: Job) -> Path | None:
    """Return the path of the job's checkpoint, if it names one that does not exist."""
    name = job.cfg.MODEL.CKPT_PATH
    return user_path(name) if name and not user_path(name).exists() else None


def missing_models(needs: Needs, jobs: Sequence[Job]) -> dict[Path, Job]:
    """Return the training for each absent checkpoint that one of the named configs writes."""
    trainings: dict[Path, Job] = {}
    for job, model in product(jobs, needs.models):
        path = absent_checkpoint(job)
        if path is not None and path not in trainings:
            training = _training_for(job, model)
            cfg = training.cfg
            if (user_path(cfg.MODEL.CKPT_PATH), cfg.MODEL.ARCH) == (path, job.cfg.MODEL.ARCH):
                trainings[path] = training
    return trainings


def _training_for(job: Job, model: Job) -> Job:
    """Return the training config, with the job's folders and the keys that name its checkpoint."""
    own: dict[str, Any] = DEFAULTS | model.values
    keys = [*_MACHINE_KEYS, *KEY_IN_PATH.findall(own["MODEL.CKPT_PATH"])]
    if own["CORRUPTION.DATASET"] == job.cfg.CORRUPTION.DATASET:
        keys += _DATA_KEYS
    inherited = {key: job.values[key] for key in keys if key in job.values}
    return Job(model.name, model.values | inherited)


def missing_corruptions(needs: Needs, jobs: Sequence[Job]) -> list[MissingCorruptions]:
    """Return what each folder lacks. One of another origin, such as the release, lacks nothing."""
    by_folder: dict[Path, MissingCorruptions] = {}
    for cfg in (job.cfg for job in jobs if needs.clean_images):
        request = data_request(cfg)
        data_set = data_set_class(request.name)
        if data_set is CifarC:
            release, layout = release_of(request.name), "arrays"
            folder = find_folder(release, request.root) or request.root / release.folder
            clean_images = _clean_images_for(needs, release.source)
        elif data_set is CorruptedFolder:
            folder, layout = request.root, "folders"
            clean_images = _clean_images_for(needs, None)
        else:
            continue
        note = read_note(folder)
        if clean_images is None or (note["origin"] != "regenerated" and holds_corruptions(folder)):
            continue
        missing = by_folder.setdefault(
            folder, MissingCorruptions(clean_images, needs.side, folder, layout)
        )
        severities = SEVERITIES if "gradual" in cfg.SETTING else cfg.CORRUPTION.SEVERITY
        for name in request.chosen([*CORRUPTIONS, *data_set.ungraded], BENCHMARK):
            if layout == "arrays":
                is_there = (folder / f"{name}.npy").exists()
            else:
                is_there = all(domain_name(name, level) in note["files"] for level in severities)
            if name in CORRUPTIONS and not is_there:
                missing.names = list(dict.fromkeys([*missing.names, name]))
                missing.severities.update(severities)
    for missing in by_folder.values():
        missing.check()
    return [missing for missing in by_folder.values() if missing.names]


def _clean_images_for(needs: Needs, published: str | None) -> Path | None:
    """Return the images to corrupt: a CIFAR set's `published` ones, or else the user's own."""
    if published is not None and Path(published) in needs.clean_images:
        return Path(published)
    own = [path for path in needs.clean_images if str(path) not in CLEAN_CIFAR]
    if published is None:  # `folder_c` takes a CIFAR set too, if the study names nothing else.
        return next(iter([*own, *needs.clean_images]), None)
    return next(iter(own), None)
