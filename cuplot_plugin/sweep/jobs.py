"""Jobs, the run folders that their inputs give them, and how far each has got."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm
from yacs.config import CfgNode

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.text import short_hash
from cuplot_plugin.config.build import check_method, reference_size, wants_source
from cuplot_plugin.config.load import config_of, config_text
from cuplot_plugin.config.own_keys import METHOD, defaults_for, portable
from cuplot_plugin.config.schema import METHOD_KEYS
from cuplot_plugin.data.sets.registry import data_set_class
from cuplot_plugin.experiment.code import classes_code, code_record
from cuplot_plugin.experiment.inputs import data_request, model_request
from cuplot_plugin.experiment.prepare import prepare
from cuplot_plugin.experiment.record import run_folder
from cuplot_plugin.experiment.run import LOCK, STATE, is_finished
from cuplot_plugin.models.load import check_name
from cuplot_plugin.storage.files import write_json, write_text
from cuplot_plugin.storage.locks import is_locked
from cuplot_plugin.storage.results import RESULTS, read_results
from cuplot_plugin.storage.versions import DamagedFileError, read_versioned

MAX_JOBS = 10_000
MANIFEST = "study.json"
CONFIG, OUTPUT, FAILURE = "config.yaml", "output.txt", "failure.txt"  # A run's folder has these.
# These keys say where and how a job runs, and not which job it is.
MACHINE_KEYS = {"SAVE_DIR", "DEVICE", "PRINT_EVERY", "TENSORBOARD", "TEST.NUM_WORKERS"}
_NOT_IN_A_JOB_KEY = {*MACHINE_KEYS, "SOURCE.NUM_WORKERS", "TUNING.DIGEST"}
_NOT_INPUTS = {*METHOD_KEYS, METHOD} - {"RNG_SEED"}  # These change neither data nor weights.


@dataclass(frozen=True)
class Job:
    """A config to run, with a name for the terminal."""

    name: str
    values: dict[str, Any]

    @property
    def cfg(self) -> CfgNode:
        return config_of(self.values)

    @property
    def key(self) -> str:
        """Return its key in the manifest, which does not depend on the study's other jobs."""
        defaults = defaults_for(self.values)
        values = {
            key: value
            for key, value in self.values.items()
            if value != defaults[key] and key not in _NOT_IN_A_JOB_KEY
        }
        if code := classes_code(self.cfg):
            values["code"] = code
        return short_hash(values, 16)

    def check(self, names: bool = False) -> None:
        """Check the options, and with `names` the domains and the model, without loading any."""
        try:
            cfg = self.cfg
            check_method(cfg)
            known = data_set_class(cfg.CORRUPTION.DATASET).known_domains(cfg.CORRUPTION.DATASET)
            if names:
                if known:
                    data_request(cfg).chosen(known, ())
                check_name(model_request(cfg, cfg.MODEL.NUM_CLASSES))
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from error


@dataclass(frozen=True)
class JobRun:
    """A job's run. It has no folder if its inputs were refused, or have not been checked."""

    name: str
    folder: Path | None
    refusal: str = ""
    checkpoint: Path | None = None  # A training is done when this file exists.

    def status(self) -> tuple[str, str]:
        """Return finished, trained, running, failed, stopped or waiting; and why it failed."""
        if self.checkpoint and self.checkpoint.exists():
            return "trained", ""
        if self.folder is None:
            return "failed" if self.refusal else "waiting", self.refusal
        if is_finished(self.folder):
            record = self.folder / RESULTS
            try:
                read_results(record)
            except DamagedFileError:
                return "failed", f"{record} is damaged; sweep again to repeat its run"
            except InputError as error:
                return "failed", str(error)
            return "finished", ""
        if is_locked(self.folder / LOCK):
            return "running", ""
        if (self.folder / FAILURE).exists():
            return "failed", (self.folder / FAILURE).read_text("utf-8")
        return "stopped" if (self.folder / STATE).exists() else "waiting", ""


def create_runs(jobs: Sequence[Job], folder: Path) -> list[JobRun]:
    """Check and hash each job's data and weights, downloading what is missing, and name its run."""
    fingerprints: dict[str, dict[str, Any] | str] = {}  # A text is the reason for a refusal.
    runs = []
    for job in tqdm(jobs, "checking inputs", leave=False, disable=None):
        values = job.values | {"SAVE_DIR": str(folder)}
        cfg = config_of(values)
        settings = sorted((key, value) for key, value in values.items() if key not in _NOT_INPUTS)
        source = wants_source(cfg, cfg.MODEL.ADAPTATION), reference_size(cfg, cfg.MODEL.ADAPTATION)
        inputs = repr([settings, cfg.MODEL.CKPT_PATH, source])
        if inputs not in fingerprints:
            try:
                fingerprints[inputs] = prepare(cfg, to_run=False).fingerprint
            except InputError as error:
                fingerprints[inputs] = str(error)
        if isinstance(fingerprint := fingerprints[inputs], str):
            runs.append(JobRun(job.name, None, fingerprint))
        else:
            path = run_folder(cfg, fingerprint | {"code": code_record(cfg)})
            write_job(path, values, "A job of a study. `cuplot run` takes it too.")
            runs.append(JobRun(job.name, path))
    entries = read_manifest(folder) | {
        job.key: {"name": job.name, "run": run.folder and run.folder.name, "refusal": run.refusal}
        for job, run in zip(jobs, runs, strict=True)
    }
    write_json(folder / MANIFEST, {"format_version": 1, "jobs": entries})
    return runs


def write_job(folder: Path, values: dict[str, Any], comment: str) -> None:
    """Make a job's folder, with the config that another process will run."""
    folder.mkdir(parents=True, exist_ok=True)
    write_text(folder / CONFIG, config_text(portable(values), comment))


def look_up_runs(jobs: Sequence[Job], folder: Path) -> list[JobRun]:
    """Return the jobs' runs from the manifest, without reading any data or weights."""
    entries = read_manifest(folder, strict=True)
    if not any(job.key in entries for job in jobs):
        raise InputError(
            f"None of these jobs has started in {folder}. Give the overrides that the study was "
            "started with; or if your code has changed since, start it again."
        )
    runs = []
    for job in jobs:
        entry = entries.get(job.key, {"run": None, "refusal": ""})
        runs.append(JobRun(job.name, entry["run"] and folder / entry["run"], entry["refusal"]))
    return runs


def read_manifest(folder: Path, strict: bool = False) -> dict[str, dict[str, Any]]:
    """Return every job that was ever started in `folder`, by its key.

    Unless `strict`, a damaged manifest counts as empty, since it only points to the runs.
    """

    def entries(manifest: dict[str, Any]) -> dict[str, dict[str, Any]]:
        jobs = manifest["jobs"].items()
        return {key: {f: job[f] for f in ("name", "run", "refusal")} for key, job in jobs}

    remedy = "Start the study again, which rewrites it."
    try:
        return entries(read_versioned(folder / MANIFEST, remedy, validate=entries))
    except DamagedFileError:
        if strict and (folder / MANIFEST).exists():
            raise
        return {}
