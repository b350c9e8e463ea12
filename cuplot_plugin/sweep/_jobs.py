"""Jobs, the folders that their inputs give them, and how far each has got."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm
from yacs.config import CfgNode

from cuplot_plugin._errors import InputError, first_line
from cuplot_plugin._files import write_json, write_text
from cuplot_plugin.config._build import check_method, wants_source
from cuplot_plugin.config._load import config_of, config_text
from cuplot_plugin.config._schema import METHOD_KEYS
from cuplot_plugin.data.sets._catalogue import data_set_class
from cuplot_plugin.experiment._prepare import prepare
from cuplot_plugin.experiment._record import run_folder
from cuplot_plugin.experiment._resume import is_locked
from cuplot_plugin.experiment._run import LOCK, STATE, is_finished

MOST_JOBS = 10_000
MANIFEST = "study.json"
CONFIG, OUTPUT, FAILURE = "config.yaml", "output.txt", "failure.txt"  # in a run's folder
_FORMAT_VERSION = 1
_NOT_INPUTS = {*METHOD_KEYS, "MODEL.ADAPTATION"} - {"RNG_SEED", "TEST.WINDOW_LENGTH"}


@dataclass(frozen=True)
class Job:
    name: str
    values: dict[str, Any]

    @property
    def cfg(self) -> CfgNode:
        return config_of(self.values)

    def check(self) -> None:
        """What can be checked without data or a model."""
        try:
            cfg = self.cfg
            check_method(cfg)
            data_set_class(cfg.CORRUPTION.DATASET)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from error


@dataclass(frozen=True)
class Placed:
    name: str
    folder: Path | None  # None if its inputs were refused
    refusal: str = ""

    def state(self) -> tuple[str, str]:
        """One of finished, running, failed, stopped and waiting; and why it failed."""
        if self.folder is None:
            return "failed", self.refusal
        if is_finished(self.folder):
            return "finished", ""
        if is_locked(self.folder / LOCK):
            return "running", ""
        if (self.folder / FAILURE).exists():
            return "failed", (self.folder / FAILURE).read_text("utf-8")
        return "stopped" if (self.folder / STATE).exists() else "waiting", ""


def place(jobs: Sequence[Job], folder: Path) -> list[Placed]:
    """Check and hash each job's data and weights, downloading what is missing, and name its run."""
    fingerprints: dict[str, dict[str, Any] | str] = {}
    placed = []
    for job in tqdm(jobs, "checking inputs", leave=False, disable=None):
        values = job.values | {"SAVE_DIR": str(folder)}
        cfg = config_of(values)
        inputs = sorted((key, value) for key, value in values.items() if key not in _NOT_INPUTS)
        key = repr([inputs, cfg.MODEL.CKPT_PATH, wants_source(cfg, cfg.MODEL.ADAPTATION)])
        if key not in fingerprints:
            try:
                fingerprints[key] = prepare(cfg, to_run=False).fingerprint
            except InputError as error:
                fingerprints[key] = str(error)
        if isinstance(fingerprint := fingerprints[key], str):
            placed.append(Placed(job.name, None, fingerprint))
            continue
        run = run_folder(cfg, fingerprint)
        run.mkdir(exist_ok=True)
        write_text(
            run / CONFIG, config_text(values, "A job of a study. `cuplot run` takes it too.")
        )
        placed.append(Placed(job.name, run))
    listed = [
        {"name": job.name, "run": job.folder and job.folder.name, "refusal": job.refusal}
        for job in placed
    ]
    write_json(folder / MANIFEST, {"format_version": _FORMAT_VERSION, "jobs": listed})
    return placed


def read_manifest(folder: Path) -> list[Placed]:
    path = folder / MANIFEST
    if not path.exists():
        raise InputError(f"No study has started in {folder}. Start it, or correct SAVE_DIR.")
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["format_version"] == _FORMAT_VERSION:
            jobs = manifest["jobs"]
            return [Placed(j["name"], j["run"] and folder / j["run"], j["refusal"]) for j in jobs]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is damaged ({first_line(error)}). Start the study again, which rewrites it."
        ) from error
    raise InputError(f"{path} has a later format. Upgrade cuplot_plugin to read it.")
