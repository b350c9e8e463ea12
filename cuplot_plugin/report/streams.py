"""Telling a run's method from its stream, for tables that have methods down and streams across."""

import json
from typing import Any

from cuplot_plugin.config.build import changed
from cuplot_plugin.report.rows import Run, stream_kinds
from cuplot_plugin.storage.results import distinguishing_code, name_of

STREAM_KEYS = ("SETTING", "CORRUPTION.", "TEST.DELTA_DIRICHLET", "TEST.SPLIT")
_METHOD_KEYS_IN_MODEL = ("MODEL.ADAPTATION", "MODEL.EPISODIC", "MODEL.RESET_AFTER_NUM_UPDATES")


def method_key(run: Run) -> str:
    """Return a text that is equal for runs of one method with one set of options."""
    facts = [changed(_method_settings(run)), _method_code(run), run.record["tuning"]]
    return json.dumps(facts, sort_keys=True)


def without_inputs(run: Run) -> Run:
    """Return the run without its stream and model, so that its label names neither."""
    settings = _method_settings(run) | {"MODEL.ARCH": "", "SETTING": "reset_each_shift"}
    config = run.record["config"] | {"DATA_DIR": "", "MODEL": {"CKPT_PATH": ""}}
    stripped = {"settings": settings, "config": config, "model": {}, "code": _method_code(run)}
    return Run(run.path, run.record | stripped)


def describe_stream(run: Run) -> list[str]:
    """Return the phrases that say in which order and at what pace the images came."""
    settings, setting = run.settings, run.settings["SETTING"]
    kinds = [kind for kind in stream_kinds(run) if kind != "source validation"]
    if "correlated" in setting:
        delta = settings["TEST.DELTA_DIRICHLET"]
        kinds.insert(0, f"δ = {delta:g}" if delta else "sorted by class")
    elif setting == "class_runs":
        kinds.insert(0, "classes in runs")
    elif setting == "mixed_domains_alternating":
        kinds[kinds.index("mixed_domains")] = "alternating domains"
    kinds = kinds or ["shuffled"]
    if "reset_each_shift" in setting and len(run.record["domains"]) > 1:
        kinds.append("reset for each domain")
    kinds.append(f"batch {settings['TEST.BATCH_SIZE']}")
    if budget := settings.get("TEST.BUDGET"):
        kinds.append(f"budget {budget:g}")
    return kinds


def describe_domains(run: Run) -> str:
    if run.settings["TEST.SPLIT"] == "validation":
        return "source validation"
    names = list(dict.fromkeys(domains_of(run)))
    return " and ".join(names) if len(names) < 3 else f"{len(names)} domains"


def domains_of(run: Run) -> list[str]:
    """Return the names of the domains in the stream, including the parts of a mixed one."""
    domains = run.record["domains"]
    return [name_of(part) for domain in domains for part in domain.get("parts", [domain])]


def _method_settings(run: Run) -> dict[str, Any]:
    """Return the settings that belong to the method, and not to its stream or model."""
    others: tuple[str, ...] = (*STREAM_KEYS, "TEST.BATCH_SIZE", "TEST.BUDGET", "MODEL.")
    if not run.record["used_source_data"]:
        others += ("SOURCE.",)  # Any run on validation images records these keys.
    settings = {
        key: value
        for key, value in run.settings.items()
        if key in _METHOD_KEYS_IN_MODEL or not key.startswith(others)
    }
    return settings | {"SOURCE.ENABLED": run.record["used_source_data"]}


def _method_code(run: Run) -> dict[str, Any]:
    return {k: v for k, v in distinguishing_code(run.record).items() if k not in ("model", "data")}
