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
from cuplot_plugin.data.clean_images import check_source, read_clean_images
from cuplot_plugin.data.corruptions.catalogue import BENCHMARK, CORRUPTIONS, SEVERITIES
from cuplot_plugin.data.provenance import read_note
from cuplot_plugin.data.regenerate import holds_corruptions, regenerate
from cuplot_plugin.data.sets.catalogue import data_set_class
from cuplot_plugin.data.sets.cifar_c import CifarC
from cuplot_plugin.data.sets.cifar_releases import find_folder, release_of
from cuplot_plugin.data.sets.corrupted_folder import CorruptedFolder
from cuplot_plugin.experiment.inputs import data_request
from cuplot_plugin.sweep.jobs import Job

_OF_THE_MACHINE = ("CKPT_DIR", "DEVICE", "SOURCE.NUM_WORKERS")
_OF_THE_DATA = ("DATA_DIR", "SOURCE.DIR", "MODEL.NUM_CLASSES")


@dataclass(frozen=True)
class Needs:
    models: Sequence[Job] = ()  # configs for `cuplot train`
    clean_images: Path | None = None  # as `cuplot corrupt` takes them


@dataclass
class Corruptions:
    """That a folder lacks."""

    clean_images: Path
    folder: Path
    layout: str
    names: list[str] = field(default_factory=list)
    severities: set[int] = field(default_factory=set)

    def __str__(self) -> str:
        return f"{len(self.names)} corruptions of {self.clean_images} into {self.folder}"

    def write(self) -> None:
        clean, note = read_clean_images(self.clean_images, self.folder), read_note(self.folder)
        seed, constants = note.get("seed", 0), note.get("constants")  # as what is there has them
        severities = sorted(self.severities)
        regenerate(clean, self.folder, self.names, seed, severities, constants, self.layout)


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
    if needs.clean_images is None:
        return []
    missing: dict[Path, Corruptions] = {}
    for cfg in (job.cfg for job in jobs):
        request = data_request(cfg)
        kind = data_set_class(request.name)
        if kind is CifarC:
            release, layout = release_of(request.name), "arrays"
            folder = find_folder(release, request.root) or request.root / release.folder
            if str(needs.clean_images) in CLEAN_CIFAR.keys() - {release.source}:
                continue
        elif kind is CorruptedFolder:
            folder, layout = request.root, "folders"
        else:
            continue
        note = read_note(folder)
        if note["origin"] != "regenerated" and holds_corruptions(folder):
            continue
        severities = SEVERITIES if "gradual" in cfg.SETTING else cfg.CORRUPTION.SEVERITY
        for name in request.chosen(CORRUPTIONS, BENCHMARK):
            if layout == "arrays":
                whole = (folder / f"{name}.npy").exists()
            else:
                whole = all(domain_name(name, one) in note["files"] for one in severities)
            if not whole:
                lack = missing.setdefault(folder, Corruptions(needs.clean_images, folder, layout))
                lack.names += [name] * (name not in lack.names)
                lack.severities |= set(severities)
    if missing:
        check_source(needs.clean_images)
    return list(missing.values())


def _for_job(model: Job, job: Job) -> Job:
    """The training config, with the job's folders, and with what names its checkpoint."""
    own: dict[str, Any] = DEFAULTS | model.values
    given: dict[str, Any] = DEFAULTS | job.values
    keys = [*_OF_THE_MACHINE, *KEY_IN_PATH.findall(own["MODEL.CKPT_PATH"])]
    keys += _OF_THE_DATA * (own["CORRUPTION.DATASET"] == given["CORRUPTION.DATASET"])
    return Job(
        model.name, model.values | {key: job.values[key] for key in keys if key in job.values}
    )
