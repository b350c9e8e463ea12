"""Gain and harm against the unadapted model, across all tables: the safety test's heat map."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from cuplot_plugin.base.text import printable
from cuplot_plugin.config.build import changed
from cuplot_plugin.report.rows import Row, Run, Table, label_rows, stream_kinds
from cuplot_plugin.storage.results import name_of, telling_code

HARM = 1.0  # points of error that count as harm
STRONGEST = 10  # points, for a cell's colour
_OF_THE_STREAM = ("SETTING", "CORRUPTION.", "TEST.DELTA_DIRICHLET", "TEST.SPLIT")


@dataclass(frozen=True)
class Cell:
    change: float  # the error less the unadapted model's, in points

    @property
    def is_harm(self) -> bool:
        return self.change > HARM

    @property
    def colour(self) -> str:
        """Blue for gain and orange for harm, which colour-blind readers can tell apart."""
        strength = min(abs(self.change) / STRONGEST, 1) ** 0.5
        return f"hsl({25 if self.change > 0 else 210}, 80%, {100 - 35 * strength:.0f}%)"


@dataclass(frozen=True)
class HarmMap:
    """Of one method with one set of options."""

    method: str
    streams: list[str]
    columns: list[tuple[str, str]]  # a model, and its domains
    cells: dict[tuple[str, tuple[str, str]], Cell]

    @property
    def verdict(self) -> str:
        (stream, column), worst = max(self.cells.items(), key=lambda item: item[1].change)
        harmed = sum(cell.is_harm for cell in self.cells.values())
        return (
            f"{self.method} is over {HARM:g} point worse than the unadapted model in {harmed} of "
            f"{len(self.cells)} cells. Its worst is {worst.change:+.1f}: {', '.join(column)}, "
            f"{stream}."
        )


def harm_maps(tables: Sequence[Table]) -> list[HarmMap]:
    """For each method that has the unadapted model beside it in more than one cell."""
    runs = [run for table in tables for row in table.rows for run in row.runs]
    unadapted: dict[str, list[Run]] = defaultdict(list)
    for run in filter(_is_unadapted, runs):
        unadapted[_images_and_model(run)].append(run)
    by_method: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        if run.record["method"] != "source" and _images_and_model(run) in unadapted:
            facts = [changed(_of_the_method(run)), _code(run), run.record["tuning"]]
            by_method[json.dumps(facts, sort_keys=True)].append(run)
    rows = [Row([_as_method(own[0])]) for own in by_method.values()]
    label_rows(rows)
    maps = [_map(r.label, own, unadapted) for r, own in zip(rows, by_method.values(), strict=True)]
    return [one for one in maps if len(one.cells) > 1]


def _map(label: str, runs: list[Run], unadapted: dict[str, list[Run]]) -> HarmMap:
    # Seeds are averaged. Runs that differ in anything else get a cell each.
    alike: dict[tuple[str, tuple[str, str]], dict[str, list[float]]] = defaultdict(dict)
    for run in runs:
        half = run.settings["MIXED_PRECISION"]  # the same precision, where that has been run
        peers = unadapted[_images_and_model(run)]
        source = max(peers, key=lambda peer: peer.settings["MIXED_PRECISION"] == half)
        change = run.record["mean_error"] - source.record["mean_error"]
        place = _stream(run), (printable(run.settings["MODEL.ARCH"]), _domains(run))
        same = [run.settings, _parts(run), run.record["model"], run.record["data"]["sha256"]]
        alike[place].setdefault(json.dumps(same, sort_keys=True), []).append(change)
    cells = {
        (stream, (model, domains + f" ({number})" * (number > 1))): Cell(fmean(changes))
        for (stream, (model, domains)), variants in alike.items()
        for number, changes in enumerate(variants.values(), start=1)
    }
    streams, columns = (list(dict.fromkeys(part)) for part in zip(*cells, strict=True))
    return HarmMap(printable(label), streams, sorted(columns), cells)


def _is_unadapted(run: Run) -> bool:
    return run.record["method"] == "source" and not run.settings.get("TEST.FLIP_AVERAGE")


def _images_and_model(run: Run) -> str:
    """All that the unadapted model's error depends on, which the batch size is not part of."""
    stream = {k: v for k, v in changed(run.settings).items() if k.startswith(_OF_THE_STREAM)}
    record, code = run.record, telling_code(run.record)
    facts = [stream, _parts(run), *(record[key] for key in ("seed", "model", "data"))]
    return json.dumps([*facts, code.get("model"), code.get("data")], sort_keys=True)


def _of_the_method(run: Run) -> dict[str, object]:
    others = (*_OF_THE_STREAM, "TEST.BATCH_SIZE", "MODEL.")
    kept = ("MODEL.ADAPTATION", "MODEL.EPISODIC", "MODEL.RESET_AFTER_NUM_UPDATES")
    return {k: v for k, v in run.settings.items() if k in kept or not k.startswith(others)}


def _code(run: Run) -> dict[str, object]:
    return {k: v for k, v in telling_code(run.record).items() if k not in ("model", "data")}


def _as_method(run: Run) -> Run:
    """With nothing of its stream or model, so that its label names none of that."""
    settings = _of_the_method(run) | {"MODEL.ARCH": "", "SETTING": "reset_each_shift"}
    config = run.record["config"] | {"DATA_DIR": "", "MODEL": {"CKPT_PATH": ""}}
    alone = {"settings": settings, "config": config, "model": {}, "code": _code(run)}
    return Run(run.path, run.record | alone)


def _stream(run: Run) -> str:
    settings = run.settings
    order = "in runs of a class" if settings["TEST.DELTA_DIRICHLET"] else "sorted by class"
    kinds = [order] * ("correlated" in settings["SETTING"]) + stream_kinds(run)
    is_reset = "reset_each_shift" in settings["SETTING"] and len(run.record["domains"]) > 1
    resets = ["reset for each domain"] * is_reset
    return ", ".join([*(kinds or ["shuffled"]), *resets, f"batch {settings['TEST.BATCH_SIZE']}"])


def _parts(run: Run) -> list[str]:
    return [name_of(p) for domain in run.record["domains"] for p in domain.get("parts", [domain])]


def _domains(run: Run) -> str:
    names = list(dict.fromkeys(_parts(run)))
    return printable(" and ".join(names) if len(names) < 3 else f"{len(names)} domains")
