"""A study file: base configs × a grid × seeds. docs/studies.md describes it."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.base.options import Option
from cuplot_plugin.base.paths import user_path
from cuplot_plugin.base.text import shown
from cuplot_plugin.config import yaml_nodes
from cuplot_plugin.config.load import (
    NODES,
    layered,
    pairs,
    parse_setting,
    read_file,
    read_values,
    settled,
)
from cuplot_plugin.config.own_keys import DATA_SET, METHOD, defaults_for, method_keys
from cuplot_plugin.config.schema import METHOD_KEYS, TRAIN_KEYS
from cuplot_plugin.data.clean_cifar import CLEAN_CIFAR
from cuplot_plugin.data.sets.registry import data_set_class
from cuplot_plugin.sweep.cluster import parse_slurm
from cuplot_plugin.sweep.jobs import MOST_JOBS, Job
from cuplot_plugin.sweep.needs import Needs, with_data_folder
from cuplot_plugin.sweep.tables import Point, TablePlan, read_tables

STUDIES = yaml_nodes.shipped("studies")
_SECTIONS = ("base", "set", "grid", "seeds", "needs", "slurm", "tables", "unadapted")
_NEEDS = ("models", "corruptions", "side")
_SIDE = Option(0, "", least=0)
_UNADAPTED = Option(False, "")
_KEPT_WHEN_UNADAPTED = {"RNG_SEED", "MIXED_PRECISION", "CHANNELS_LAST"}
_PLACEHOLDER = re.compile(r"\{([a-z_]+)\}")
_Grid = dict[str, list[Any]]


@dataclass(frozen=True)
class Study:
    name: str
    jobs: list[Job]
    slurm: dict[str, Any]
    needs: Needs
    tables: list[TablePlan]


def read_study(name: str | Path, overrides: Sequence[str]) -> Study:
    """Overrides win over the file, and one of a placeholder keeps only its jobs."""
    path = yaml_nodes.locate(name, STUDIES, "study file")
    sections = _sections(path)
    bases = [yaml_nodes.text(node) for node in yaml_nodes.items(sections["base"])]
    names = {name for base in bases for name in _PLACEHOLDER.findall(base)}
    given = list(pairs(overrides))
    slurm, forced = split_overrides(
        [word for pair in given if pair[0] not in names for word in pair]
    )
    fixed = {key: one for key, (one,) in _grid(path, sections.get("set"), set(), False).items()}
    grids = [_grid(path, node, names, True) for node in _listed(sections.get("grid"))] or [{}]
    if "seeds" in sections:
        if any("RNG_SEED" in keys for keys in (fixed, *grids)):
            raise InputError(f"{path} has both seeds and RNG_SEED. Remove one.")
        seeds = _axis(path, "RNG_SEED", sections["seeds"], True)[1]
        grids = [grid | {"RNG_SEED": seeds} for grid in grids]
    for key, kept in given:
        grids = _narrowed(grids, key, kept.split(",")) if key in names else grids
    count = len(bases) * sum(math.prod(map(len, grid.values())) for grid in grids)
    if not 0 < count <= MOST_JOBS:
        raise InputError(f"{path} has {count:,} jobs. Give it from 1 to {MOST_JOBS:,}.")
    jobs: dict[str, tuple[int, Job]] = {}  # equal jobs are one
    points = []
    for point, job in _jobs(path, bases, grids, fixed, forced):
        points.append((point, jobs.setdefault(_identity(job), (len(jobs), job))[0]))
    if "unadapted" in sections and _UNADAPTED.parse(
        "unadapted", yaml_nodes.text(sections["unadapted"])
    ):
        for job in [_unadapted_job(job) for _, job in jobs.values()]:
            jobs.setdefault(_identity(job), (len(jobs), job))

    def read_point(node: yaml.Node | None) -> Point:
        return {key: one for key, (one, *_) in _grid(path, node, names | {"base"}, False).items()}

    varied = {key for grid in grids for key in grid} - {"RNG_SEED"}
    is_narrowed = bool(names & dict(given).keys() or varied & forced.keys())
    tables = read_tables(path, sections.get("tables"), points, read_point, is_narrowed)
    written = {
        k: yaml_nodes.text(v) for k, v in yaml_nodes.entries(path, sections.get("slurm"), "slurm")
    }
    needs = _needs(path, sections.get("needs"), fixed | forced)
    placed = [with_data_folder(job) if needs.clean_images else job for _, job in jobs.values()]
    _check_features(path, tables, placed)
    return Study(path.stem, placed, parse_slurm(written | slurm), needs, tables)


def _identity(job: Job) -> str:
    return repr(sorted((defaults_for(job.values) | job.values).items()))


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


def _check_features(path: Path, tables: list[TablePlan], jobs: list[Job]) -> None:
    for table in tables:
        for row in table.features or ():
            if not all(jobs[job].cfg.TEST.KEEP_SAMPLES for job in table.rows[row]):
                raise InputError(
                    f"{path} asks for the features of {row!r}, whose runs keep none. Add "
                    "TEST.KEEP_SAMPLES: 500 to `set`."
                )


def _needs(path: Path, node: yaml.Node | None, settings: dict[str, Any]) -> Needs:
    """The study's `settings` are its tests'. Only the TRAIN keys among them reach the training."""
    named = yaml_nodes.known(path, node, "needs", "need", _NEEDS)
    training = {key: value for key, value in settings.items() if key in TRAIN_KEYS}
    models = [
        Job(file, read_values(_beside(path, file)) | training)
        for file in map(yaml_nodes.text, _listed(named.get("models")))
    ]
    for model in models:
        if not model.cfg.MODEL.CKPT_PATH.endswith(".safetensors"):
            raise InputError(
                f"{path} needs the model of {model.name}, which names no file to train into. Give "
                "that config a MODEL.CKPT_PATH that ends in .safetensors."
            )
    clean_images = [
        Path(source) if source in CLEAN_CIFAR else _beside(path, source)
        for source in map(yaml_nodes.text, _listed(named.get("corruptions")))
    ]
    side = _SIDE.parse("needs.side", yaml_nodes.text(named["side"])) if "side" in named else None
    return Needs(models, clean_images, side)


def _beside(path: Path, name: str) -> Path:
    """What the study file has beside it comes first."""
    return path.parent / name if (path.parent / name).exists() else user_path(name)


def _jobs(
    path: Path, bases: list[str], grids: list[_Grid], fixed: dict[str, Any], forced: dict[str, Any]
) -> Iterator[tuple[Point, Job]]:
    files: dict[str, dict[str, Any]] = {}
    points = []
    for grid, base in product(grids, bases):
        for along in product(*grid.values()):
            point = dict(zip(grid, along, strict=True))
            if (file := _filled(path, base, point)) not in files:
                files[file] = read_file(_beside(path, file))
            keys = {key: forced.get(key, value) for key, value in point.items() if key.isupper()}
            place = point | keys | {"base": file}
            points.append((grid, place, keys, layered(files[file], fixed, keys, forced)))
    kinds = {(values.get(METHOD), values.get(DATA_SET)): values for *_, values in points}
    for grid, place, keys, written in points:
        values = settled(written, kinds.values())
        unnamed = [*forced, *["MODEL.CKPT_PATH"] * (len(grid.get("MODEL.CKPT_PATH", ())) < 2)]
        named = [
            f"{key}={shown(values[key])}" for key in keys if key in values and key not in unnamed
        ]
        job = Job(" ".join([place["base"].removesuffix(".yaml"), *named]), values)
        if "CORRUPTION.TYPE" not in forced:
            _refuse_a_split_stream(path, job, grid.get("CORRUPTION.TYPE", []))
        yield place, job


def _narrowed(grids: list[_Grid], name: str, kept: list[str]) -> list[_Grid]:
    known = dict.fromkeys(value for grid in grids for value in grid.get(name, ()))
    for value in kept:
        if value not in known:
            raise unknown(f"{name} of this study", value, known)
    return [grid | {name: [v for v in grid.get(name, ()) if v in kept]} for grid in grids]


def split_overrides(overrides: Sequence[str]) -> tuple[dict[str, str], dict[str, Any]]:
    """Those that start with `slurm.`, and the config's."""
    given = list(pairs(overrides))
    slurm = {key[6:]: value for key, value in given if key.lower().startswith("slurm.")}
    return slurm, dict(parse_setting(k, v) for k, v in given if not k.lower().startswith("slurm."))


def _sections(path: Path) -> dict[str, yaml.Node]:
    sections = yaml_nodes.known(path, yaml_nodes.compose(path), "a study", "section", _SECTIONS)
    if "base" not in sections:
        raise InputError(
            f"{path} names no config. Add a line such as `base: cifar100_c/tent.yaml`."
        )
    return sections


def _listed(node: yaml.Node | None) -> list[yaml.Node]:
    return [] if node is None else yaml_nodes.items(node)


def _grid(path: Path, node: yaml.Node | None, names: set[str], varies: bool) -> _Grid:
    """Each key's values. `names` are the base's placeholders, and all other keys are a config's."""
    grid: _Grid = {}
    for written, inner in yaml_nodes.dotted(path, node, "a grid" if varies else "set", NODES):
        if written in names:
            key, values = written, [yaml_nodes.text(item) for item in yaml_nodes.items(inner)]
        else:
            key, values = _axis(path, written, inner, varies)
        if key in grid:
            raise InputError(f"{yaml_nodes.place(path, inner)}: {key} is set twice. Remove one.")
        grid[key] = values
    return grid


def _axis(path: Path, written: str, node: yaml.Node, varies: bool) -> tuple[str, list[Any]]:
    try:
        items = yaml_nodes.items(node) if varies else [node]
        values = [yaml_nodes.value(item) for item in items]
        if varies and written == "RNG_SEED" and isinstance(node, yaml.ScalarNode):
            values = [*yaml_nodes.text(node).split(",")]
        parsed = [parse_setting(written, value, yaml_nodes.place(path, node)) for value in values]
        if not parsed:
            raise InputError(f"{written} has no values. Give at least one.")
    except InputError as error:
        raise InputError(f"{yaml_nodes.place(path, node)}: {error}") from error
    return parsed[0][0], [value for _, value in parsed]


def _filled(path: Path, base: str, point: dict[str, Any]) -> str:
    if missing := set(_PLACEHOLDER.findall(base)) - set(point):
        raise InputError(
            f"The base of {path} has {{{min(missing)}}}. Give its values in each grid."
        )
    return _PLACEHOLDER.sub(lambda match: point[match[1]], base)


def _refuse_a_split_stream(path: Path, job: Job, streams: list[list[str]]) -> None:
    if len(streams) > 1 and all(len(stream) == 1 for stream in streams):
        cfg = job.cfg
        if "reset_each_shift" not in cfg.SETTING and data_set_class(cfg.CORRUPTION.DATASET).graded:
            raise InputError(
                f"The grid of {path} makes a job of each corruption, but a {cfg.SETTING} stream "
                "carries its state from one to the next. Move CORRUPTION.TYPE to `set`, or use "
                "SETTING reset_each_shift."
            )
