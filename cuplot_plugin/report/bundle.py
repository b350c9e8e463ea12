"""`cuplot submit`: a folder with all that a pull request to the leaderboard needs."""

import hashlib
import json
import re
import shlex
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.text import printable
from cuplot_plugin.config.build import changed
from cuplot_plugin.config.load import config_text
from cuplot_plugin.config.own_keys import METHOD
from cuplot_plugin.host.patch import beyond_host, host_config, render
from cuplot_plugin.report import protocol
from cuplot_plugin.report.bundled_code import bundled_code
from cuplot_plugin.report.formats import markdown_text
from cuplot_plugin.report.leaderboard import BOARDS, faults
from cuplot_plugin.report.rows import BUNDLE, Row, Run, Table, find_runs, tables_of
from cuplot_plugin.report.statistics import row_mean
from cuplot_plugin.storage.files import scratch_beside
from cuplot_plugin.storage.results import RESULTS, TRACE
from cuplot_plugin.version import __version__

_FORMAT_VERSION = 1
_HOST_NAMES = {"source": "Source", "norm_test": "BN-1", "cotta": "CoTTA", "deyo": "DeYO"}
_UNOFFICIAL = "UNOFFICIAL: these runs do not follow the leaderboard's protocol."


def submit(paths: Sequence[Path], out: Path, unofficial: bool) -> Path:
    """Returns the bundle's folder in `out`. It is named from its content, so it replaces none."""
    tables = tables_of(find_runs(paths))
    problems = _problems(tables)
    if problems and not unofficial:
        raise InputError(
            "These records do not follow the leaderboard's protocol:\n"
            + "".join(f"- {problem}\n" for problem in problems)
            + "Mend these, or pass --unofficial for a bundle that is marked so."
        )
    files = _files(tables, problems)
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    manifest = {"format_version": _FORMAT_VERSION, "official": not problems, "problems": problems}
    files[BUNDLE] = json.dumps(manifest | {"files": hashes}, indent=2).encode()
    digest = hashlib.sha256(files[BUNDLE]).hexdigest()[:10]
    folder = out / f"submission{'-unofficial' * bool(problems)}-{digest}"
    if not folder.exists():
        staging = scratch_beside(folder)
        try:
            for name, content in files.items():
                (staging / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / name).write_bytes(content)
            staging.replace(folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    print(*([_UNOFFICIAL] * bool(problems)), *(f"- {problem}" for problem in problems), sep="\n")
    if code := sorted({name.rpartition("/")[2] for name in files if name.endswith(".py")}):
        print(printable(f"It holds your code, so read it before you share it: {', '.join(code)}"))
    print(*map(printable, _lacking_code(tables)), f"bundle: {folder}", sep="\n")
    return folder


def _problems(tables: Sequence[Table]) -> list[str]:
    rows_with: dict[tuple[str, str], list[str]] = defaultdict(list)
    for table in tables:
        for row in table.rows:
            for fault in faults(row, table.rows):
                rows_with[table.title, fault].append(row.label)
    return [
        printable(f"{title}, {', '.join(labels)}: {fault}")
        for (title, fault), labels in rows_with.items()
    ]


def _files(tables: Sequence[Table], problems: list[str]) -> dict[str, bytes]:
    texts: dict[str, str] = {}
    copies: dict[str, bytes] = {}
    in_host, versions = {}, {}
    ours, theirs = [], []
    for number, row in enumerate((row for table in tables for row in table.rows), start=1):
        dataset = row.settings["CORRUPTION.DATASET"]
        for at, run in enumerate(row.runs, start=1):
            settings, seed = dict(run.record["settings"]), int(run.record["seed"])
            del settings["RNG_SEED"]
            part = f"_{at}" * (
                settings["CORRUPTION.TYPE"] != row.record["settings"]["CORRUPTION.TYPE"]
            )
            name = re.sub(
                r"\W", "_", f"{number}_{dataset}_{row.record['method']}{part}", flags=re.ASCII
            )
            records = f"records/{name}-seed{seed}"
            code, references = bundled_code(run, records)
            copies |= code
            texts.setdefault(f"configs/{name}.yaml", _config(run, settings, references))
            ours.append(f'cuplot run --cfg configs/{name}.yaml RNG_SEED {seed} "$@"')
            if dataset in BOARDS and (keys := beyond_host(settings)):
                theirs.append(f"# Not {name}, seed {seed}: the host would lack {', '.join(keys)}.")
            elif dataset in BOARDS:
                config, own = f"cfgs/{dataset}/submitted_{name}.yaml", references.get(METHOD)
                in_host[config] = host_config(
                    settings, "From a submitted record.", in_full=bool(own)
                )
                method = f" {METHOD} {shlex.quote(f'path/to/{own}')}" * bool(own)
                theirs.append(f"python test_time.py --cfg {config} RNG_SEED {seed}{method}")
            copies[f"{records}/{RESULTS}"] = run.path.read_bytes()
            if run.path.with_name(TRACE).exists():
                copies[f"{records}/{TRACE}"] = run.path.with_name(TRACE).read_bytes()
            versions[records] = run.record["versions"] | {"device": run.record["device"]}
    texts |= {
        "README.md": _readme(tables, problems, theirs),
        "benchmark.md": _benchmark(tables, bool(problems)),
        "cuplot.patch": render(in_host),
        "versions.json": json.dumps({"bundled_by": __version__, "runs": versions}, indent=2),
        "repeat.sh": "\n".join(["#!/bin/sh", "set -e", 'cd "$(dirname "$0")"', *ours, ""]),
    }
    return {name: text.encode() for name, text in texts.items()} | copies


def _lacking_code(tables: Sequence[Table]) -> list[str]:
    records = [run.record for table in tables for row in table.rows for run in row.runs]
    files = {r["settings"]["MODEL.ARCH"] for r in records if "model" not in r.get("code", {})}
    return [
        f"{file} is not in the bundle, since a run kept no copy. Name it in MODEL.ARCH, or repeat "
        "that run with --rerun."
        for file in sorted(files)
        if ".py:" in file
    ]


def _config(run: Run, settings: dict[str, Any], references: dict[str, str]) -> str:
    """A user's method may have defaults of its own, so all its settings are written out."""
    values = (settings if METHOD in references else changed(settings)) | references
    if run.record["tuning"]["selection"] == "none":
        values = {key: value for key, value in values.items() if not key.startswith("TUNING.")}
    return config_text(values, "From a submitted record.")


def _benchmark(tables: Sequence[Table], unofficial: bool) -> str:
    """As the host has it: a line for each architecture, and a column for each method."""
    lines = [f"**{_UNOFFICIAL}**", ""] * unofficial
    for table in tables:
        board = BOARDS.get(table.title)
        lines.append(f"#### {board.heading if board else markdown_text(table.title)}")
        by_model: dict[str, list[Row]] = defaultdict(list)
        for row in table.rows:
            by_model[row.settings["MODEL.ARCH"]].append(row)
        for arch, rows in by_model.items():
            name = board.models[arch][0] if board and arch in board.models else markdown_text(arch)
            means = list(map(row_mean, rows))
            cells = [
                f"{m.mean:.1f}" + (f"&plusmn;{m.deviation:.2f}" if m.deviation else "")
                for m in means
            ]
            header, rule = ["Architecture", *map(_column_name, rows)], ["---"] * (len(rows) + 1)
            line = [name + " (unofficial)" * unofficial, *cells]
            lines += [*(f"| {' | '.join(parts)} |" for parts in (header, rule, line)), ""]
    return "\n".join(lines)


def _column_name(row: Row) -> str:
    method = row.record["method"]
    return markdown_text(_HOST_NAMES.get(method, method.upper()) + row.label.removeprefix(method))


def _readme(tables: Sequence[Table], problems: list[str], in_host: list[str]) -> str:
    facts = [
        f"- {markdown_text(f'{table.title}, {row.label}')}: "
        f"predicts {markdown_text(row.record['predict'])} its update"
        f"{', from an image and its mirror image' * row.settings.get('TEST.FLIP_AVERAGE', False)}; "
        f"{'uses' if row.record['used_source_data'] else 'uses no'} source data; "
        f"tuning: {markdown_text(protocol.tuning_of(row))}."
        for table in tables
        for row in table.rows
    ]
    warning = [f"**{_UNOFFICIAL}**", "", *(f"- {markdown_text(p)}" for p in problems), ""]
    lines = [
        f"# {'Unofficial submission' if problems else 'Submission'} to the continual benchmark",
        "",
        *(warning if problems else []),
        "`benchmark.md` has the rows, and `records/` the runs behind them. The leaderboard's own",
        "methods predict before their update.",
        "",
        *facts,
        "",
        "## Repeating it",
        "",
        "With the versions in `versions.json`, run `sh repeat.sh`. It passes on any KEY VALUE",
        "overrides, such as DATA_DIR and MODEL.CKPT_PATH: data and weights are not in the bundle.",
        "The submitter's own code is in `code/` beside each record that kept it, and the script",
        "runs that code.",
        *(f"\n{markdown_text(lack)}" for lack in _lacking_code(tables)),
        "",
        "Or, with cuplot_plugin installed, in the folder `classification` of",
        "mariodoebler/test-time-adaptation at commit 8b2ed63:",
        "",
        *("```sh", "git apply path/to/cuplot.patch", *in_host, "```", ""),
    ]
    return "\n".join(lines)
