"""Describing the protocol that a table's rows were run under, and where it differs between them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from cuplot_plugin.base.text import format_value, short_hash
from cuplot_plugin.config.extra_layers import EXTRA_LAYERS, extra_layer_keys
from cuplot_plugin.config.schema import DEFAULTS
from cuplot_plugin.report.rows import NON_LEARNING, Row, Table, hashes_agree
from cuplot_plugin.storage.results import distinguishing_code, model_identity

_PROTOCOL_KEYS = (
    "SETTING",
    "MODEL.ARCH",
    "TEST.BATCH_SIZE",
    "CORRUPTION.NUM_EX",
    "CORRUPTION.SEVERITY",
    "TEST.DELTA_DIRICHLET",
    "TEST.BUDGET",
    "TEST.WINDOW_LENGTH",
    "TEST.FLIP_AVERAGE",
    "ROBUST.ENABLED",
    "MODEL.EPISODIC",
    "MODEL.RESET_AFTER_NUM_UPDATES",
    "MIXED_PRECISION",
    "OPTIM.STEPS",
    "CURRICULUM.KNOWN_SHARE",
)
# Any method with an optimiser can be given these, and can gain from them.
_RECIPE_KEYS = {
    "TEST.RESTORE": "restoration",
    "LAYERS.FILTER_LR": "the input filter's learning rate",
    "LAYERS.WIDE_FILTER": "the filter's further gains",
    "LAYERS.EARLY_LR": "the early layers' learning rate",
    "LAYERS.EARLY": "the number of early layers",
    "LAYERS.EARLY_PATCHES": "a patch embedding among the early layers",
    "OPTIM.BETA": "Adam's momentum",
}
_SELECTIONS = {
    "none": "none recorded",
    "held_out": "held-out corruptions",
    "validation": "source validation",
}


def describe_tuning(row: Row) -> str:
    """Return how the row's settings were chosen, as in `held-out corruptions, 8 trials`."""
    selection, trials = row.record["tuning"]["selection"], row.record["tuning"]["trials"]
    text = str(_SELECTIONS.get(selection, selection))
    if not trials:
        return text
    return f"{text}, 1 trial" if trials == 1 else f"{text}, {trials} trials"


def describe_shared(table: Table) -> str:
    """Return the main facts of the protocol, as far as all rows share them."""
    facts = _collect_facts(table)
    names = ["SETTING", "MODEL.ARCH", "TEST.BATCH_SIZE", "data origin", "tuning"]
    if table.rows[0].settings["CORRUPTION.NUM_EX"] != -1:
        names.append("CORRUPTION.NUM_EX")
    return "; ".join(
        f"{name}: {next(iter(facts[name]))}" for name in names if len(facts[name]) == 1
    )


def list_notes(table: Table) -> list[str]:
    """Return notes on how the rows' protocols differ, what went wrong, and what labels mean."""
    notes = []
    for name, rows_by_value in _collect_facts(table).items():
        if len(rows_by_value) > 1:
            values = [f"{value} in {_name_rows(rows)}" for value, rows in rows_by_value.items()]
            notes.append(f"The rows differ in {name}: {'; '.join(values)}.")
    rows_by_problem: dict[str, list[int]] = defaultdict(list)
    for number, row in enumerate(table.rows, start=1):
        for problem in _list_problems(row):
            rows_by_problem[problem].append(number)
    notes += [f"{problem} in {_name_rows(rows)}." for problem, rows in rows_by_problem.items()]
    notes += explain_extra_layers(table.rows)
    if any(row.is_oracle for row in table.rows):
        notes.append("[oracle]: the settings were chosen on the stream that they are scored on.")
    return notes


def explain_extra_layers(rows: Iterable[Row]) -> list[str]:
    """Return a sentence for each extra layer that the rows' labels name."""
    used = {key for row in rows for key in extra_layer_keys(row.settings)}
    return [
        f'"+ {name}" means that {meaning} ({key}).'
        for key, (name, meaning) in EXTRA_LAYERS.items()
        if key in used
    ]


def _list_problems(row: Row) -> list[str]:
    records = [run.record for run in row.runs]
    domains = [domain for record in records for domain in record["domains"]]
    problems = []
    # The unadapted model has learned nothing that could have collapsed.
    if row.method != "source" and any(domain.get("collapsed") for domain in domains):
        problems.append("Predictions collapsed to a few classes")
    if any(domain.get("non_finite") for domain in domains):
        problems.append("Some predictions were not finite")
    if any(record.get("unlearned_samples") for record in records):
        problems.append("Some samples were too imbalanced to learn")
    if any(record.get("skipped_updates") for record in records):
        problems.append("Some updates were skipped")
    return problems


def _collect_facts(table: Table) -> dict[str, dict[str, list[int]]]:
    """Return the rows' numbers, by each part of the protocol and then by its value."""
    facts: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    weights = _name_versions([_weight_hashes(row) for row in table.rows])
    data = _name_versions([_data_hashes(row) for row in table.rows])
    for index, row in enumerate(table.rows):
        for name, value in _describe_row(row, weights[index], data[index]).items():
            facts[name][value].append(index + 1)
    return facts


def _describe_row(row: Row, weights: str, data: str) -> dict[str, str]:
    """Return each part of the protocol that applies to the row, with its value as text."""
    settings, records = row.settings, [run.record for run in row.runs]
    facts = {key: format_value(settings[key]) for key in _PROTOCOL_KEYS if key in settings}
    facts |= {
        "weights": weights,
        "preprocessing": _join_distinct(_describe_preprocessing(r["model"]) for r in records),
        "data": data,
        "data origin": row.record["data"]["origin"],
        "seeds": format_value(row.seeds),
        "tuning": describe_tuning(row),
        "device": _join_distinct(record["device"]["type"] for record in records),
        "version": _join_distinct(record["versions"]["cuplot_plugin"] for record in records),
    }
    if ".py:" in settings["MODEL.ARCH"]:
        imports = distinguishing_code(row.record).get("model")
        facts["the model's imports"] = short_hash(imports) if imports else "none recorded"
    if data_code := distinguishing_code(row.record).get("data"):
        facts["the data set's code"] = short_hash(data_code)
    if row.method not in NON_LEARNING:
        facts["prediction timing"] = row.record["predict"]
        facts["use of source data"] = "yes" if row.record["used_source_data"] else "no"
    if "OPTIM.LR" in settings:
        facts |= _describe_recipe(DEFAULTS | settings)
    if stream := list(dict.fromkeys(row.runs[0].stream)):
        brief = stream if len(stream) < 5 else [*stream[:2], f"... ({short_hash(stream)})"]
        facts["the order of domains"] = format_value(brief)
    return facts


def _describe_recipe(settings: dict[str, Any]) -> dict[str, str]:
    """Return the parts of the recipe that have an effect with these settings."""
    has_no_effect = {
        "LAYERS.WIDE_FILTER": not settings["LAYERS.FILTER_LR"],
        "LAYERS.EARLY": not settings["LAYERS.EARLY_LR"],
        "LAYERS.EARLY_PATCHES": not settings["LAYERS.EARLY_LR"],
        "OPTIM.BETA": settings["OPTIM.METHOD"] == "SGD",
    }
    return {
        f"{meaning} ({key})": format_value(settings[key] or "none")
        for key, meaning in _RECIPE_KEYS.items()
        if not has_no_effect.get(key)
    }


def _name_versions(hashes_by_row: Sequence[dict[Any, str]]) -> list[str]:
    """Return a name such as `version 2` for each row. Rows whose hashes agree share a name."""
    versions: list[dict[Any, str]] = []
    names = []
    for hashes in hashes_by_row:
        agreeing = (i for i, version in enumerate(versions) if hashes_agree(hashes, version))
        index = next(agreeing, len(versions))
        if index == len(versions):
            versions.append({})
        versions[index] |= hashes
        names.append(f"version {index + 1}")
    return names


def _data_hashes(row: Row) -> dict[Any, str]:
    """Return the hashes of the row's data files, and of the images that each seed drew."""
    hashes: dict[Any, str] = {}
    for run in row.runs:
        data, draw = run.record["data"], (run.record["seed"], row.settings["CORRUPTION.NUM_EX"])
        hashes |= data["sha256"]
        hashes |= {(name, draw): value for name, value in data.get("images_sha256", {}).items()}
    return hashes


def _weight_hashes(row: Row) -> dict[Any, str]:
    """Return a hash of the row's model, or one for each domain if each has its own model."""
    hashes: dict[Any, str] = {}
    for run in row.runs:
        model = model_identity(run.record)
        domains = ["all"] if run.has_one_model else list(run.errors)
        hashes |= dict.fromkeys(domains, short_hash([model["sha256"], model.get("code_sha256")]))
    return hashes


def _describe_preprocessing(model: dict[str, Any]) -> str:
    mean, std = ([round(value, 4) for value in model[key]] for key in ("mean", "std"))
    return f"{model['input_size']} px, mean {format_value(mean)}, std {format_value(std)}"


def _join_distinct(values: Iterable[str]) -> str:
    return " and ".join(sorted(set(values)))


def _name_rows(numbers: list[int]) -> str:
    return f"row {numbers[0]}" if len(numbers) == 1 else f"rows {', '.join(map(str, numbers))}"
