"""Reading a study file, which is base configs × a grid × seeds. docs/studies.md describes it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.base.options import Option
from cuplot_plugin.config import yaml_files
from cuplot_plugin.config.load import pairs, parse_setting, read_values
from cuplot_plugin.config.own_keys import METHOD, defaults_for, method_keys
from cuplot_plugin.config.schema import METHOD_KEYS, TRAIN_KEYS
from cuplot_plugin.config.yaml_files import Key, Value, as_dict, as_list, as_text, errors_at
from cuplot_plugin.data.clean_cifar import CLEAN_CIFAR
from cuplot_plugin.sweep.cluster import parse_slurm
from cuplot_plugin.sweep.grids import PLACEHOLDER, Grid, beside, expand_grids, read_grid, read_point
from cuplot_plugin.sweep.jobs import MAX_JOBS, Job
from cuplot_plugin.sweep.needs import Needs, with_data_folder
from cuplot_plugin.sweep.tables import TablePlan, read_table

STUDIES = yaml_files.shipped_folder("studies")
_SECTIONS = ("base", "set", "grid", "seeds", "needs", "slurm", "tables", "unadapted")
_KEPT_WHEN_UNADAPTED = {"RNG_SEED", "MIXED_PRECISION", "CHANNELS_LAST"}


@dataclass(frozen=True)
class Study:
    name: str
    jobs: list[Job]
    slurm: dict[str, Any]
    needs: Needs
    tables: list[TablePlan]


def read_study(name: str | Path, words: Sequence[str]) -> Study:
    """Read a study under the overrides in `words`. One for a placeholder keeps only its jobs."""
    path = yaml_files.find_file(name, STUDIES, "study file")
    sections = as_dict(yaml_files.read_yaml(path), "a study", _SECTIONS)
    if "base" not in sections:
        raise InputError(f"{path} names no config. Add a line like `base: cifar100_c/tent.yaml`.")
    bases = [as_text(base) for base in as_list(sections["base"])]
    placeholders = {name for base in bases for name in PLACEHOLDER.findall(base)}
    kept = {key: value.split(",") for key, value in pairs(words) if key in placeholders}
    slurm, overrides = split_overrides(pair for pair in pairs(words) if pair[0] not in kept)
    fixed = read_point(sections.get("set", ""), "set")

    grids = _read_grids(path, sections, placeholders, fixed)
    for placeholder, values in kept.items():
        grids = _narrow_grids(grids, placeholder, values)
    count = len(bases) * sum(math.prod(map(len, grid.values())) for grid in grids)
    if not 0 < count <= MAX_JOBS:
        raise InputError(f"{path} has {count:,} jobs. Give it from 1 to {MAX_JOBS:,}.")

    jobs: list[Job] = []
    indices: dict[str, int] = {}

    def add_job(job: Job) -> int:
        """Return the job's index. Equal jobs are added only once."""
        identity = repr(sorted((defaults_for(job.values) | job.values).items()))
        if identity not in indices:
            indices[identity] = len(jobs)
            jobs.append(job)
        return indices[identity]

    points = [(p, add_job(job)) for p, job in expand_grids(path, bases, grids, fixed, overrides)]
    if Option(False, "").parse("unadapted", sections.get("unadapted", False)):
        for job in list(jobs):
            add_job(_unadapted_job(job))

    # Overrides may take away the jobs that a table's row asks for.
    is_narrowed = bool(kept) or any(grid.keys() & overrides.keys() - {"RNG_SEED"} for grid in grids)
    tables = []
    for table, mapping in as_dict(sections.get("tables", ""), "tables").items():
        with errors_at(table):
            tables.append(read_table(table, mapping, jobs, points, placeholders, is_narrowed))
    needs = _read_needs(path, sections.get("needs", ""), fixed | overrides)
    if needs.clean_images:
        jobs = [with_data_folder(job) for job in jobs]
    in_file = {key: as_text(v) for key, v in as_dict(sections.get("slurm", ""), "slurm").items()}
    return Study(path.stem, jobs, parse_slurm(in_file | slurm), needs, tables)


def split_overrides(given: Iterable[tuple[str, str]]) -> tuple[dict[str, str], dict[str, Any]]:
    """Return the overrides that start with `slurm.`, and the others as a config's settings."""
    slurm, settings = {}, []
    for key, value in given:
        if key.lower().startswith("slurm."):
            slurm[key.partition(".")[2]] = value
        else:
            settings.append(parse_setting(key, value))
    return slurm, dict(settings)


def _read_grids(
    path: Path, sections: dict[str, Value], placeholders: set[str], fixed: dict[str, Any]
) -> list[Grid]:
    """Return the study's grids, each with the seeds as its last axis."""
    mappings = as_list(sections.get("grid") or "")
    grids = [read_grid(mapping, "a grid", placeholders, varies=True) for mapping in mappings]
    if "seeds" not in sections:
        return grids
    if any("RNG_SEED" in keys for keys in (fixed, *grids)):
        raise InputError(f"{path} has both seeds and RNG_SEED. Remove one.")
    axis = Key("RNG_SEED").at(f"{path}, seeds"), sections["seeds"]
    return [grid | read_grid((axis,), "seeds", (), varies=True) for grid in grids]


def _narrow_grids(grids: list[Grid], placeholder: str, kept: list[str]) -> list[Grid]:
    known = dict.fromkeys(value for grid in grids for value in grid.get(placeholder, ()))
    for value in kept:
        if value not in known:
            raise unknown(f"{placeholder} of this study", value, known)
    return [
        grid | {placeholder: [value for value in grid.get(placeholder, ()) if value in kept]}
        for grid in grids
    ]


def _unadapted_job(job: Job) -> Job:
    """Return the unadapted model's job on the same stream, which is the same for every method."""
    of_method = {*METHOD_KEYS, *method_keys(job.cfg.MODEL.ADAPTATION)} - _KEPT_WHEN_UNADAPTED
    values = {
        key: value
        for key, value in job.values.items()
        if key not in of_method and not key.startswith("TUNING.")
    }
    # Its error does not depend on the batch size, so one run serves them all.
    return Job(f"{job.name} (unadapted)", values | {METHOD: "source", "TEST.BATCH_SIZE": 64})


def _read_needs(path: Path, mapping: Value, settings: dict[str, Any]) -> Needs:
    """Read the section `needs`. Of the study's `settings`, only the TRAIN keys reach training."""
    parts = as_dict(mapping, "needs", ("models", "corruptions", "side"))
    training = {key: value for key, value in settings.items() if key in TRAIN_KEYS}
    models = []
    for file in map(as_text, as_list(parts.get("models", []))):
        models.append(Job(file, read_values(beside(path, file)) | training))
        if not models[-1].cfg.MODEL.CKPT_PATH.endswith(".safetensors"):
            raise InputError(
                f"{path} needs the model of {file}, which names no file to train into. Give that "
                "config a MODEL.CKPT_PATH that ends in .safetensors."
            )
    clean_images = [
        Path(source) if source in CLEAN_CIFAR else beside(path, source)
        for source in map(as_text, as_list(parts.get("corruptions", [])))
    ]
    side = Option(0, "", least=0).parse("needs.side", parts["side"]) if "side" in parts else None
    return Needs(models, clean_images, side)
