"""Generating the configs that data sets share from cfgs/_routine.yaml, for `make configs`."""

import textwrap
from pathlib import Path

import yaml

from cuplot_plugin.base.registry import METHODS
from cuplot_plugin.config.load import SHIPPED, nested
from cuplot_plugin.core.registry import method_names

GENERATED = "# Generated from ../_routine.yaml."


def routine_configs() -> dict[Path, str]:
    """Return the text of each generated config, by its path."""
    table = yaml.safe_load((SHIPPED / "_routine.yaml").read_bytes())
    files = {}
    for name, entries in table["configs"].items():
        for entry in entries:
            data_sets, note = entry.pop("for"), entry.pop("note", "")
            method = {"MODEL.ADAPTATION": name} if name in method_names() else {}
            comments = [*(f"# {line}" for line in textwrap.wrap(note, 98)), GENERATED]
            for group in data_sets:
                for data_set in table["groups"].get(group, [group]):
                    values = nested(_base_of(data_set, table["like"]) | method | entry)
                    text = "\n".join([*comments, yaml.safe_dump(values, sort_keys=False)])
                    files[SHIPPED / data_set / f"{name}.yaml"] = text
    for data_set, original in table["like"].items():
        for name in METHODS.shipped:
            base = f"../{original}/{name}.yaml"
            values = nested({"_BASE_": base, "CORRUPTION.DATASET": data_set})
            text = yaml.safe_dump(values, sort_keys=False)
            files.setdefault(SHIPPED / data_set / f"{name}.yaml", f"{GENERATED}\n{text}")
    return files


def _base_of(data_set: str, like: dict[str, str]) -> dict[str, str]:
    if data_set in like:
        return {"_BASE_": f"../{like[data_set]}/_base.yaml", "CORRUPTION.DATASET": data_set}
    return {"_BASE_": "_base.yaml"}


if __name__ == "__main__":
    for path, text in routine_configs().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, "utf-8")
