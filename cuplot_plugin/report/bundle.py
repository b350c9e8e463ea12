"""`cuplot submit`: write a folder with all that a pull request to the leaderboard needs."""

import hashlib
import json
import re
import shlex
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.text import printable
from cuplot_plugin.config.build import changed
from cuplot_plugin.config.extra_layers import with_extra_layers
from cuplot_plugin.config.load import config_text
from cuplot_plugin.config.own_keys import DATA_SET, METHOD
from cuplot_plugin.host.patch import beyond_host, host_config, render
from cuplot_plugin.report.leaderboard import BOARDS, find_violations
from cuplot_plugin.report.pages import UNOFFICIAL, render_leaderboard, render_template
from cuplot_plugin.report.rows import BUNDLE, Row, Run, Table, find_runs, tables_of
from cuplot_plugin.report.shareable import hide_paths, shareable_record, shareable_trace
from cuplot_plugin.storage.files import scratch_beside
from cuplot_plugin.storage.results import CODE, RESULTS, TRACE
from cuplot_plugin.version import __version__

_CODE_KEYS = {"method": METHOD, "data": DATA_SET, "model": "MODEL.ARCH"}


def submit(paths: Sequence[Path], out: Path, unofficial: bool) -> Path:
    """Bundle the records under `paths`, and return the bundle's folder inside `out`.

    The folder is named from its content, so it never replaces another bundle.
    """
    runs = find_runs(paths)
    hide_paths(runs)
    tables = tables_of(runs)
    problems = _list_problems(tables)
    if problems and not unofficial:
        raise InputError(
            "These records do not follow the leaderboard's protocol:\n"
            + "".join(f"- {problem}\n" for problem in problems)
            + "Fix these, or pass --unofficial for a bundle that is marked so."
        )
    missing_code = _describe_missing_code(runs)
    files = _make_files(tables, problems, missing_code)
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    manifest = {"format_version": 1, "official": not problems, "problems": problems}
    files[BUNDLE] = json.dumps(manifest | {"files": hashes}, indent=2).encode()
    digest = hashlib.sha256(files[BUNDLE]).hexdigest()[:10]
    folder = out / (f"submission-unofficial-{digest}" if problems else f"submission-{digest}")
    if not folder.exists():
        _write_folder(folder, files)
    if problems:
        print(UNOFFICIAL, *(f"- {problem}" for problem in problems), sep="\n")
    if code := sorted({name.rpartition("/")[2] for name in files if name.endswith(".py")}):
        print(printable(f"It holds your code, so read it before you share it: {', '.join(code)}"))
    print(*map(printable, missing_code), f"bundle: {folder}", sep="\n")
    return folder


def _write_folder(folder: Path, files: dict[str, bytes]) -> None:
    """Write the files into a folder that appears only once it is complete."""
    staging = scratch_beside(folder)
    try:
        for name, content in files.items():
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).write_bytes(content)
        staging.replace(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _list_problems(tables: Sequence[Table]) -> list[str]:
    """Return each violation of the protocol once, with the rows that have it."""
    labels: dict[tuple[str, str], list[str]] = defaultdict(list)
    for table in tables:
        for row in table.rows:
            for violation in find_violations(row, table.rows):
                labels[table.title, violation].append(row.label)
    return [
        printable(f"{title}, {', '.join(rows)}: {violation}")
        for (title, violation), rows in labels.items()
    ]


def _make_files(
    tables: Sequence[Table], problems: list[str], missing_code: list[str]
) -> dict[str, bytes]:
    """Return the content of every file but the manifest, by its path in the bundle."""
    texts: dict[str, str] = {}
    copies: dict[str, bytes] = {}
    host_configs, versions = {}, {}
    script, host_commands = ["#!/bin/sh", "set -e", 'cd "$(dirname "$0")"'], []
    for number, row in enumerate((row for table in tables for row in table.rows), start=1):
        dataset = row.settings["CORRUPTION.DATASET"]
        for index, run in enumerate(row.runs):
            settings, seed = dict(run.record["settings"]), int(run.record["seed"])
            del settings["RNG_SEED"]
            name = _name_config(number, row, index)
            folder = f"records/{name}-seed{seed}"
            code, references = _collect_code(run, folder)
            copies |= code
            copies[f"{folder}/{RESULTS}"] = shareable_record(run)
            if run.path.with_name(TRACE).exists():
                copies[f"{folder}/{TRACE}"] = shareable_trace(run)
            versions[folder] = run.record["versions"] | {"device": run.record["device"]}
            texts.setdefault(f"configs/{name}.yaml", _render_config(run, settings, references))
            script.append(f'cuplot run --cfg configs/{name}.yaml RNG_SEED {seed} "$@"')
            if dataset not in BOARDS:
                continue
            if keys := ", ".join(beyond_host(settings)):
                host_commands.append(f"# Not {name}, seed {seed}: the host would lack {keys}.")
                continue
            config = f"cfgs/{dataset}/submitted_{name}.yaml"
            host_configs[config] = host_config(
                settings, "From a submitted record.", in_full=METHOD in references
            )
            command = f"python test_time.py --cfg {config} RNG_SEED {seed}"
            if METHOD in references:
                command += f" {METHOD} {shlex.quote(f'path/to/{references[METHOD]}')}"
            host_commands.append(command)
    remarks = {"problems": problems, "missing_code": missing_code, "host_commands": host_commands}
    texts |= {
        "README.md": render_template("report/bundle_readme.md", tables=tables, **remarks),
        "benchmark.md": render_leaderboard(tables, unofficial=bool(problems)),
        "cuplot.patch": render(host_configs),
        "versions.json": json.dumps({"bundled_by": __version__, "runs": versions}, indent=2),
        "repeat.sh": "\n".join(script) + "\n",
    }
    return {name: text.encode() for name, text in texts.items()} | copies


def _name_config(number: int, row: Row, index: int) -> str:
    """Return the file stem for one of a row's runs. Runs on the same domains share a config."""
    method = with_extra_layers(row.method, row.settings).replace(" + ", "_")
    name = f"{number}_{row.settings['CORRUPTION.DATASET']}_{method}"
    domains = row.runs[index].record["settings"]["CORRUPTION.TYPE"]
    if domains != row.record["settings"]["CORRUPTION.TYPE"]:
        name += f"_{index + 1}"
    return re.sub(r"\W", "_", name, flags=re.ASCII)


def _render_config(run: Run, settings: dict[str, Any], references: dict[str, str]) -> str:
    # A user's method may have defaults of its own, so all of its settings are written out.
    values = (settings if METHOD in references else changed(settings)) | references
    if run.record["tuning"]["selection"] == "none":
        values = {key: value for key, value in values.items() if not key.startswith("TUNING.")}
    return config_text(values, "From a submitted record.")


def _collect_code(run: Run, folder: str) -> tuple[dict[str, bytes], dict[str, str]]:
    """Return a run's code files by their paths in the bundle, and config values that name them.

    `folder` is the path of the run's record in the bundle.
    """
    files, references = {}, {}
    for role, key in _CODE_KEYS.items():
        if not (code := run.record.get("code", {}).get(role)):
            continue
        for name, digest in code["sha256"].items():
            files[f"{folder}/{CODE}/{role}/{name}"] = _read_copy(run, role, name, digest)
        references[key] = f"{folder}/{CODE}/{role}/{code['reference']}"
        if role != "model":
            references[key] += f" as {run.record['settings'][key]}"
    return files, references


def _read_copy(run: Run, role: str, name: str, digest: str) -> bytes:
    """Read a file that the run kept. It must be inside the run's folder, and match its hash."""
    path = run.path.parent / CODE / role / name
    is_inside = not PurePosixPath(name).is_absolute() and ".." not in PurePosixPath(name).parts
    if is_inside and path.is_file():
        content = path.read_bytes()
        if hashlib.sha256(content).hexdigest() == digest:
            return content
    raise InputError(
        f"{path} is missing, or is not the code that ran. Copy the run's whole folder, or repeat "
        "the run with --rerun."
    )


def _describe_missing_code(runs: Sequence[Run]) -> list[str]:
    """Return a sentence for each model file of which a run kept no copy."""
    without = [run for run in runs if "model" not in run.record.get("code", {})]
    return [
        f"{arch} is not in the bundle, since a run kept no copy. Name it in MODEL.ARCH, or repeat "
        "that run with --rerun."
        for arch in sorted({run.settings["MODEL.ARCH"] for run in without})
        if ".py:" in arch
    ]
