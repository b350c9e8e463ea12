"""Jobs, the folders that their inputs give them, and how far each has got."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm
from yacs.config import CfgNode

from cuplot_plugin.base.errors import InputError, first_line
from cuplot_plugin.config.build import check_method, wants_source
from cuplot_plugin.config.load import config_of, config_text
from cuplot_plugin.config.own_keys import defaults_for, portable
from cuplot_plugin.config.schema import METHOD_KEYS
from cuplot_plugin.data.sets.registry import data_set_class
from cuplot_plugin.experiment.code import classes_code, code_record
from cuplot_plugin.experiment.inputs import data_request, model_request
from cuplot_plugin.experiment.prepare import prepare
from cuplot_plugin.experiment.record import run_folder
from cuplot_plugin.experiment.resume import is_locked
from cuplot_plugin.experiment.run import LOCK, STATE, is_finished
from cuplot_plugin.models.load import check_name
from cuplot_plugin.storage.files import write_json, write_text
from cuplot_plugin.storage.results import RESULTS, DamagedRecordError, read_results

MAX_JOBS = 10_000
MANIFEST = "study.json"
CONFIG, OUTPUT, FAILURE = "config.yaml", "output.txt", "failure.txt"  # in a run's folder
_FORMAT_VERSION = 1
_NOT_IN_A_KEY = (
    "SAVE_DIR",
    "TUNING.DIGEST",
    "DEVICE",
    "PRINT_EVERY",
    "TEST.NUM_WORKERS",
    "SOURCE.NUM_WORKERS",
)
_NOT_INPUTS = {*METHOD_KEYS, "MODEL.ADAPTATION"} - {"RNG_SEED"}


@dataclass(frozen=True)
class Job:
    name: str
    values: dict[str, Any]

    @property
    def cfg(self) -> CfgNode:
        return config_of(self.values)

    @property
    def key(self) -> str:
        """Its entry in the manifest, whichever other jobs it is started with."""
        defaults = defaults_for(self.values)
        values = {
            k: v for k, v in self.values.items() if v != defaults[k] and k not in _NOT_IN_A_KEY
        }
        if code := classes_code(self.cfg):
            values["code"] = code
        return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]

    def check(self, names: bool = False) -> None:
        """What can be checked without data or a model. `names` adds those of domains and model."""
        try:
            cfg = self.cfg
            check_method(cfg)
            known = data_set_class(cfg.CORRUPTION.DATASET).known_domains(cfg.CORRUPTION.DATASET)
            if names and known:
                data_request(cfg).chosen(known, ())
            if names:
                check_name(model_request(cfg, cfg.MODEL.NUM_CLASSES))
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from error


@dataclass(frozen=True)
class Placed:
    name: str
    folder: Path | None  # None if its inputs were refused, or have not been checked
    refusal: str = ""

    def state(self) -> tuple[str, str]:
        """One of finished, running, failed, stopped and waiting; and why it failed."""
        if self.folder is None:
            return "failed" if self.refusal else "waiting", self.refusal
        if is_finished(self.folder):
            try:
                read_results(self.folder / RESULTS)
            except DamagedRecordError:
                return (
                    "failed",
                    f"{self.folder / RESULTS} is damaged; sweep again to repeat its run",
                )
            except InputError as error:
                return "failed", str(error)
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
        run = run_folder(cfg, fingerprint | {"code": code_record(cfg)})
        run.mkdir(exist_ok=True)
        write_text(
            run / CONFIG,
            config_text(portable(values), "A job of a study. `cuplot run` takes it too."),
        )
        placed.append(Placed(job.name, run))
    listed = _read_manifest(folder, strict=False) | {
        job.key: {"name": job.name, "run": one.folder and one.folder.name, "refusal": one.refusal}
        for job, one in zip(jobs, placed, strict=True)
    }
    write_json(folder / MANIFEST, {"format_version": _FORMAT_VERSION, "jobs": listed})
    return placed


def as_placed(jobs: Sequence[Job], folder: Path) -> list[Placed]:
    """From the manifest, with no data or weights read. A job that never started has no folder."""
    listed = _read_manifest(folder, strict=True)
    if not any(job.key in listed for job in jobs):
        raise InputError(
            f"None of these jobs has started in {folder}. Give the overrides that the study was "
            "started with; or if your code has changed since, start it again."
        )
    entries = [listed.get(job.key, {"run": None, "refusal": ""}) for job in jobs]
    return [
        Placed(job.name, entry["run"] and folder / entry["run"], entry["refusal"])
        for job, entry in zip(jobs, entries, strict=True)
    ]


def _read_manifest(folder: Path, strict: bool) -> dict[str, dict[str, Any]]:
    """Unless `strict`, a damaged one counts as empty: it only points to the runs."""
    if not (path := folder / MANIFEST).exists():
        return {}
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["format_version"] == _FORMAT_VERSION:
            jobs = dict(manifest["jobs"]).items()
            return {key: {f: job[f] for f in ("name", "run", "refusal")} for key, job in jobs}
    except (ValueError, KeyError, TypeError) as error:
        if not strict:
            return {}
        raise InputError(
            f"{path} is damaged ({first_line(error)}). Start the study again, which rewrites it."
        ) from error
    raise InputError(f"{path} has a later format. Upgrade cuplot_plugin to read it.")
