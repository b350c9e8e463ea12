"""Reading results.json, in every released format."""

import json
from pathlib import Path
from typing import Any

from cuplot_plugin.base.errors import InputError, first_line
from cuplot_plugin.base.text import domain_name
from cuplot_plugin.storage.files import write_json

RESULTS = "results.json"
TRACE = "trace.npz"
CODE = "code"  # the folder with the user's files
ADOPTED = "code.json"  # the `code` of a record that came without one
FORMAT_VERSION = 1
_FIELDS = {
    "method": str,
    "seed": int,
    "predict": str,
    "used_source_data": bool,
    "seconds": int | float,
    "mean_error": int | float,
    "domains": list,
    **dict.fromkeys(["tuning", "data", "model", "versions", "device", "settings", "config"], dict),
}


class DamagedRecordError(InputError):
    """Unlike a record of a later release, it is of no use to anyone."""


def read_results(path: Path) -> dict[str, Any]:
    try:
        record = dict(json.loads(path.read_bytes()))
        if (version := record["format_version"]) == FORMAT_VERSION:
            _check(record)
        if "code" not in record and path.with_name(ADOPTED).exists():
            record["code"] = dict(json.loads(path.with_name(ADOPTED).read_bytes()))
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DamagedRecordError(
            f"{path} is damaged, or is no record of ours ({first_line(error)}). Remove it, or "
            "repeat its run with --rerun."
        ) from error
    if version != FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}. Upgrade cuplot_plugin to read it.")
    return record


def replace_description(path: Path, description: str) -> None:
    record = json.loads(path.read_bytes())  # as it is stored, without what `read_results` adds
    record["config"]["DESC"] = description
    write_json(path, record)


def telling_code(record: dict[str, Any]) -> dict[str, Any]:
    """What its `code` says that the rest does not: all but revision 1, and a model's one file."""
    code = record.get("code", {})
    said = {
        "revision": code.get("revision") == 1,
        "model": len(code.get("model", {}).get("sha256", ())) == 1,
    }
    return {role: value for role, value in code.items() if not said.get(role)}


def error_rate(domain: dict[str, Any]) -> float:
    return float(domain["errors"] / domain["samples"])


def name_of(domain: dict[str, Any]) -> str:
    return domain_name(domain["name"], domain["severity"])


def streamed_names(domains: list[dict[str, Any]]) -> list[str]:
    """In order, with a mixed stream's parts for it."""
    return [part["name"] for domain in domains for part in domain.get("parts", [domain])]


def _check(record: dict[str, Any]) -> None:
    for field, kind in _FIELDS.items():
        if not isinstance(record[field], kind):
            raise TypeError(f"{field} is {type(record[field]).__name__}")
    for domain in record["domains"] or [{}]:
        if not (0 <= domain["errors"] <= domain["samples"] > 0 and name_of(domain)):
            raise ValueError(f"{domain['name']} has impossible counts")
