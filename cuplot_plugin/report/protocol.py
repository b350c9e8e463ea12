"""What a table's rows were run under, and where that differs between them."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import reduce
from operator import or_
from typing import Any

from cuplot_plugin.base.text import shown
from cuplot_plugin.config.schema import DEFAULTS
from cuplot_plugin.report.rows import Row, Table
from cuplot_plugin.storage.results import telling_code

_SETTINGS = (
    "SETTING",
    "MODEL.ARCH",
    "TEST.BATCH_SIZE",
    "CORRUPTION.NUM_EX",
    "CORRUPTION.SEVERITY",
    "TEST.DELTA_DIRICHLET",
    "TEST.WINDOW_LENGTH",
    "TEST.FLIP_AVERAGE",
    "ROBUST.ENABLED",
    "MODEL.EPISODIC",
    "MODEL.RESET_AFTER_NUM_UPDATES",
    "MIXED_PRECISION",
    "OPTIM.STEPS",
)
# What any method that takes steps can be given, and gains points by.
_RECIPE = {
    "LAYERS.FILTER_LR": "the input filter's rate",
    "LAYERS.WIDE_FILTER": "the filter's further gains",
    "LAYERS.EARLY_LR": "the early layers' own rate",
    "LAYERS.EARLY": "the number of early layers",
    "LAYERS.EARLY_PATCHES": "a patch embedding among the early layers",
    "OPTIM.BETA": "Adam's momentum",
}
_SELECTIONS = {
    "none": "none recorded",
    "held_out": "held-out corruptions",
    "validation": "source validation",
    "oracle": "oracle",
}


def tuning_of(row: Row) -> str:
    tuning = row.record["tuning"]
    selection = _SELECTIONS.get(tuning["selection"], tuning["selection"])
    trials = tuning["trials"]
    return selection + f", {trials} trial{'s' * (trials != 1)}" * bool(trials)


def caption(table: Table) -> str:
    """The protocol, as far as all rows share it."""
    facts = _facts(table)
    names = ["SETTING", "MODEL.ARCH", "TEST.BATCH_SIZE", "data origin", "tuning"]
    names += ["CORRUPTION.NUM_EX"] * (table.rows[0].settings["CORRUPTION.NUM_EX"] != -1)
    shared = [f"{name}: {next(iter(facts[name]))}" for name in names if len(facts[name]) == 1]
    return "; ".join(shared)


def differences(table: Table) -> list[str]:
    return [
        f"The rows differ in {name}: "
        + "; ".join(f"{value} in {_numbers(rows)}" for value, rows in values.items())
        + "."
        for name, values in _facts(table).items()
        if len(values) > 1
    ]


def troubles(table: Table) -> list[str]:
    """What went wrong in a row's runs."""
    signs: dict[str, Callable[[dict[str, Any]], bool]] = {
        "Predictions collapsed to a few classes": lambda r: (
            r["method"] != "source"  # which has learned nothing that could have gone wrong
            and any(d.get("collapsed") for d in r["domains"])
        ),
        "Some predictions were not finite": lambda r: any(
            d.get("non_finite") for d in r["domains"]
        ),
        "Some samples were too imbalanced to learn": lambda r: bool(r.get("unlearned_samples")),
        "Some updates were skipped": lambda r: bool(r.get("skipped_updates")),
    }
    notes = []
    for text, shows in signs.items():
        rows = [
            n for n, row in enumerate(table.rows, 1) if any(shows(run.record) for run in row.runs)
        ]
        notes += [f"{text} in {_numbers(rows)}."] * bool(rows)
    return notes


def _facts(table: Table) -> dict[str, dict[str, list[int]]]:
    """For each part of the protocol: its values, and the numbers of the rows that have each."""
    facts: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    data, weights = _variants(table, _data_hashes), _variants(table, _weights_hashes)
    for number, row in enumerate(table.rows, start=1):
        records = [run.record for run in row.runs]
        own = {key: shown(row.settings[key]) for key in _SETTINGS if key in row.settings} | {
            "weights": weights[number - 1],
            "preprocessing": _each(_preprocessing(record["model"]) for record in records),
            "data": data[number - 1],
            "data origin": row.record["data"]["origin"],
            "seeds": shown(row.seeds),
            "tuning": tuning_of(row),
            "device": _each(record["device"]["type"] for record in records),
            "version": _each(record["versions"]["cuplot_plugin"] for record in records),
        }
        if ".py:" in row.settings["MODEL.ARCH"]:
            imports = telling_code(row.record).get("model")
            own["the model's imports"] = _digest(imports) if imports else "none recorded"
        if data_code := row.record.get("code", {}).get("data"):
            own["the data set's code"] = _digest(data_code)
        if row.record["method"] not in ("source", "norm_test"):  # which have no update
            own["prediction timing"] = row.record["predict"]
            own["use of source data"] = "yes" if row.record["used_source_data"] else "no"
        own |= _recipe(row.settings)
        if row.settings.get("CURRICULUM.KNOWN_SHARE") is not None:
            own["CURRICULUM.KNOWN_SHARE"] = shown(row.settings["CURRICULUM.KNOWN_SHARE"])
        if stream := list(dict.fromkeys(row.runs[0].stream)):
            brief = stream if len(stream) < 5 else [*stream[:2], f"... ({_digest(stream)})"]
            own["the order of domains"] = shown(brief)
        for name, value in own.items():
            facts[name][value].append(number)
    return facts


def _recipe(settings: dict[str, Any]) -> dict[str, str]:
    """The parts of it that apply to a row."""
    if "OPTIM.LR" not in settings:  # it takes no steps
        return {}
    full = DEFAULTS | settings
    idle = {
        "LAYERS.WIDE_FILTER": not full["LAYERS.FILTER_LR"],
        "LAYERS.EARLY": not full["LAYERS.EARLY_LR"],
        "LAYERS.EARLY_PATCHES": not full["LAYERS.EARLY_LR"],
        "OPTIM.BETA": full["OPTIM.METHOD"] == "SGD",
    }
    return {
        f"{meaning} ({key})": shown(full[key] or "none")
        for key, meaning in _RECIPE.items()
        if not idle.get(key)
    }


def _variants(table: Table, hashes_of: Callable[[Row], dict[Any, str]]) -> list[str]:
    """A name for each row's hashes. Rows share one if they agree wherever both have a hash."""
    # Each variant is a bit: of those that have a hash of a thing, and of those that have this hash.
    having: dict[Any, int] = defaultdict(int)
    agreeing: dict[tuple[Any, str], int] = defaultdict(int)
    names = []
    for hashes in map(hashes_of, table.rows):
        unfit = reduce(or_, (having[k] & ~agreeing[k, value] for k, value in hashes.items()), 0)
        first_fit = ~unfit & (unfit + 1)
        for key, value in hashes.items():
            having[key] |= first_fit
            agreeing[key, value] |= first_fit
        names.append(f"version {first_fit.bit_length()}")
    return names


def _data_hashes(row: Row) -> dict[Any, str]:
    hashes: dict[Any, str] = {}
    for record in (run.record for run in row.runs):
        draw = record["seed"], row.settings["CORRUPTION.NUM_EX"]
        hashes |= record["data"]["sha256"]
        hashes |= {(name, draw): h for name, h in record["data"].get("images_sha256", {}).items()}
    return hashes


def _weights_hashes(row: Row) -> dict[Any, str]:
    return {
        "all" if run.has_one_model else column: _digest(
            [run.record["model"]["sha256"], run.record["model"].get("code_sha256")]
        )
        for run in row.runs
        for column in run.errors
    }


def _preprocessing(model: dict[str, Any]) -> str:
    mean, std = ([round(value, 4) for value in model[key]] for key in ("mean", "std"))
    return f"{model['input_size']} px, mean {shown(mean)}, std {shown(std)}"


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:8]


def _each(values: Iterable[str]) -> str:
    return " and ".join(sorted(set(values)))


def _numbers(rows: list[int]) -> str:
    return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows))}"
