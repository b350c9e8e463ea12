"""A study file: base configs × a grid × seeds. docs/studies.md describes it."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from cuplot_plugin._errors import InputError, unknown
from cuplot_plugin._paths import user_path
from cuplot_plugin._text import shown
from cuplot_plugin.config import _yaml
from cuplot_plugin.config._load import NODES, pairs, parse_setting, read_values
from cuplot_plugin.config._schema import DEFAULTS, TRAIN_KEYS
from cuplot_plugin.data._clean_cifar import CLEAN_CIFAR
from cuplot_plugin.data.sets._catalogue import data_set_class
from cuplot_plugin.sweep._jobs import MOST_JOBS, Job
from cuplot_plugin.sweep._needs import Needs
from cuplot_plugin.sweep._slurm import parse_slurm

STUDIES = _yaml.shipped("studies")
_SECTIONS = ("base", "set", "grid", "seeds", "needs", "slurm")
_NEEDS = ("models", "corruptions")
_PLACEHOLDER = re.compile(r"\{([a-z_]+)\}")
_Grid = dict[str, list[Any]]


@dataclass(frozen=True)
class Study:
    name: str
    jobs: list[Job]
    slurm: dict[str, Any]
    needs: Needs


def read_study(name: str | Path, overrides: Sequence[str]) -> Study:
    """Overrides win over the file, and one of a placeholder keeps only its jobs."""
    path = _yaml.locate(name, STUDIES, "study file")
    sections = _sections(path)
    bases = [_yaml.text(node) for node in _yaml.items(sections["base"])]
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
    jobs: dict[str, Job] = {}  # equal jobs are one
    for job in _jobs(path, bases, grids, fixed, forced):
        jobs.setdefault(repr(sorted((DEFAULTS | job.values).items())), job)
    written = {k: _yaml.text(v) for k, v in _yaml.entries(path, sections.get("slurm"), "slurm")}
    needs = _needs(path, sections.get("needs"), fixed | forced)
    return Study(path.stem, list(jobs.values()), parse_slurm(written | slurm), needs)


def _needs(path: Path, node: yaml.Node | None, settings: dict[str, Any]) -> Needs:
    """The study's `settings` are its tests'. Only the TRAIN keys among them reach the training."""
    named = _entries(path, node, "need", _NEEDS)
    training = {key: value for key, value in settings.items() if key in TRAIN_KEYS}
    models = [
        Job(file, read_values(_beside(path, file)) | training)
        for file in map(_yaml.text, _listed(named.get("models")))
    ]
    for model in models:
        if not model.cfg.MODEL.CKPT_PATH.endswith(".safetensors"):
            raise InputError(
                f"{path} needs the model of {model.name}, which names no file to train into. Give "
                "that config a MODEL.CKPT_PATH that ends in .safetensors."
            )
    if "corruptions" not in named:
        return Needs(models)
    source = _yaml.text(named["corruptions"])
    return Needs(models, Path(source) if source in CLEAN_CIFAR else _beside(path, source))


def _beside(path: Path, name: str) -> Path:
    """What the study file has beside it comes first."""
    return path.parent / name if (path.parent / name).exists() else user_path(name)


def _jobs(
    path: Path, bases: list[str], grids: list[_Grid], fixed: dict[str, Any], forced: dict[str, Any]
) -> Iterator[Job]:
    files: dict[str, dict[str, Any]] = {}
    for grid, base in product(grids, bases):
        for values in product(*grid.values()):
            point = dict(zip(grid, values, strict=True))
            if (file := _filled(path, base, point)) not in files:
                files[file] = read_values(_beside(path, file))
            keys = {key: forced.get(key, value) for key, value in point.items() if key in DEFAULTS}
            unnamed = [*forced, *["MODEL.CKPT_PATH"] * (len(grid.get("MODEL.CKPT_PATH", ())) < 2)]
            named = [key for key in keys if key not in unnamed]
            name = " ".join([file.removesuffix(".yaml"), *(f"{k}={shown(keys[k])}" for k in named)])
            job = Job(name, files[file] | fixed | keys | forced)
            if "CORRUPTION.TYPE" not in forced:
                _refuse_a_split_stream(path, job, grid.get("CORRUPTION.TYPE", []))
            yield job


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


def _entries(
    path: Path, outer: yaml.Node | None, kind: str, known: Sequence[str]
) -> dict[str, yaml.Node]:
    found: dict[str, yaml.Node] = {}
    for written, node in _yaml.entries(path, outer, "a study" if kind == "section" else "needs"):
        if (key := written.lower()) not in known:
            raise InputError(f"{_yaml.place(path, node)}: {unknown(kind, written, known)}")
        if key in found:
            raise InputError(f"{_yaml.place(path, node)}: {key} is there twice. Merge the two.")
        found[key] = node
    return {key: node for key, node in found.items() if not _yaml.is_null(node)}


def _sections(path: Path) -> dict[str, yaml.Node]:
    sections = _entries(path, _yaml.compose(path), "section", _SECTIONS)
    if "base" not in sections:
        raise InputError(
            f"{path} names no config. Add a line such as `base: cifar100_c/tent.yaml`."
        )
    return sections


def _listed(node: yaml.Node | None) -> list[yaml.Node]:
    return [] if node is None else _yaml.items(node)


def _grid(path: Path, node: yaml.Node | None, names: set[str], varies: bool) -> _Grid:
    """Each key's values. `names` are the base's placeholders, and all other keys are a config's."""
    grid: _Grid = {}
    for written, inner in _yaml.dotted(path, node, "a grid" if varies else "set", NODES):
        if written in names:
            key, values = written, [_yaml.text(item) for item in _yaml.items(inner)]
        else:
            key, values = _axis(path, written, inner, varies)
        if key in grid:
            raise InputError(f"{_yaml.place(path, inner)}: {key} is set twice. Remove one.")
        grid[key] = values
    return grid


def _axis(path: Path, written: str, node: yaml.Node, varies: bool) -> tuple[str, list[Any]]:
    try:
        items = _yaml.items(node) if varies else [node]
        values = [_yaml.value(item) for item in items]
        if varies and written == "RNG_SEED" and isinstance(node, yaml.ScalarNode):
            values = [*_yaml.text(node).split(",")]
        parsed = [parse_setting(written, value) for value in values]
        if not parsed:
            raise InputError(f"{written} has no values. Give at least one.")
    except InputError as error:
        raise InputError(f"{_yaml.place(path, node)}: {error}") from error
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
