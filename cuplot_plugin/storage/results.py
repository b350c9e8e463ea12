"""Reading results.json, the record of a run. docs/formats.md describes its fields."""

import json
from pathlib import Path
from typing import Any

from cuplot_plugin.base.syntax import syntax_sha256
from cuplot_plugin.base.text import domain_name
from cuplot_plugin.storage.files import sha256, write_json
from cuplot_plugin.storage.versions import read_versioned

RESULTS = "results.json"
TRACE = "trace.npz"
PREDICTIONS = "predictions.npz"
CODE = "code"  # This folder holds copies of the user's files.
_CODE_FILE = "code.json"  # Some records have their `code` field in this file instead.
FORMAT_VERSION = 1
_FIELD_TYPES = {
    "method": str,
    "seed": int,
    "predict": str,
    "used_source_data": bool,
    "seconds": int | float,
    "mean_error": int | float,
    "domains": list,
    **dict.fromkeys(["tuning", "data", "model", "versions", "device", "settings", "config"], dict),
}


def read_results(path: Path) -> dict[str, Any]:
    """Return a run's record, or raise one of the errors of `read_versioned`."""
    remedy = "Remove it, or repeat its run with --rerun."
    return read_versioned(path, remedy, version=FORMAT_VERSION, load=_load, validate=_validate)


def replace_description(path: Path, description: str) -> None:
    """Change a record's DESC, and keep the rest exactly as it is stored."""
    record = json.loads(path.read_bytes())
    record["config"]["DESC"] = description
    write_json(path, record)


def distinguishing_code(record: dict[str, Any], by_bytes: bool = False) -> dict[str, Any]:
    """Return the entries of a record's `code` that can tell its run from a similar one.

    Revision 1 is left out because it is the default. So is a model that has a single file,
    because `model_identity` already holds that file's hash. A file counts by its syntax, or with
    `by_bytes` as it did in release 0.1.0.
    """
    code = dict(record.get("code", {}))
    if code.get("revision") == 1:
        del code["revision"]
    if len(code.get("model", {}).get("sha256", ())) == 1:
        del code["model"]
    for role in code.keys() - {"revision"}:
        hashes = code[role]["sha256"]
        hashes = hashes if by_bytes else code[role].get("syntax_sha256", hashes)
        code[role] = {"reference": code[role]["reference"], "sha256": hashes}
    return code


def model_identity(record: dict[str, Any]) -> dict[str, Any]:
    """Return the record's `model`, in which a file of the user's counts by its syntax."""
    code = record.get("code", {}).get("model", {})
    if "syntax_sha256" not in code:
        return dict(record["model"])
    entry = code["reference"].rpartition(":")[0]
    return {**record["model"], "code_sha256": code["syntax_sha256"][entry]}


def error_rate(domain: dict[str, Any]) -> float:
    """Return a domain's error as a fraction."""
    return float(domain["errors"] / domain["samples"])


def name_of(domain: dict[str, Any]) -> str:
    """Return a domain's name with its severity, such as "fog5"."""
    return domain_name(domain["name"], domain["severity"])


def streamed_names(domains: list[dict[str, Any]]) -> list[str]:
    """Return the domains' names in order, with a mixed domain replaced by its parts."""
    return [part["name"] for domain in domains for part in domain.get("parts", [domain])]


def _load(path: Path) -> dict[str, Any]:
    record = dict(json.loads(path.read_bytes()))
    code_file = path.with_name(_CODE_FILE)
    if "code" not in record and code_file.exists():
        record["code"] = dict(json.loads(code_file.read_bytes()))
    for role, code in record.get("code", {}).items():
        if role != "revision" and "syntax_sha256" not in code:
            _add_syntax_hashes(code, path.parent / CODE / role)
    return record


def _add_syntax_hashes(code: dict[str, Any], folder: Path) -> None:
    """Give a record of release 0.1.0 those hashes, if its folder still has the code that ran."""
    copies = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*.py")}
    ran = code["sha256"]
    if all(name in copies and sha256(copies[name]) == ran[name] for name in ran):
        code["syntax_sha256"] = {name: syntax_sha256(copies[name].read_bytes()) for name in ran}


def _validate(record: dict[str, Any]) -> None:
    for field, expected_type in _FIELD_TYPES.items():
        if not isinstance(record[field], expected_type):
            raise TypeError(f"{field} is {type(record[field]).__name__}")
    if not record["domains"]:
        raise ValueError("it has no domains")
    for domain in record["domains"]:
        name, samples = name_of(domain), domain["samples"]
        if not (name and samples > 0 and 0 <= domain["errors"] <= samples):
            raise ValueError(f"{domain['name']} has impossible counts")
