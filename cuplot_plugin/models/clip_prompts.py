"""The prompts of a zero-shot CLIP, from class names, templates and a file of descriptions."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cuplot_plugin.base.errors import ClassCountError, InputError

_HOW_TO_NAME = (
    "List them in CLIP.CLASS_NAMES, or one on each line of the file CLIP.CLASS_FILE, in the order "
    "of the labels."
)


@dataclass(frozen=True)
class Prompts:
    """What a config says of CLIP's prompts.

    Attributes:
        class_names: The classes, in the order of their labels.
        mode: CLIP.PROMPT_MODE.
        templates: CLIP.PROMPT_TEMPLATE.
        descriptions: The file that CLIP.PROMPT_PATH names, if any.
    """

    class_names: Sequence[str]
    mode: str = "custom"
    templates: Sequence[str] = ("a photo of a {}.",)
    descriptions: Path | None = None

    @property
    def spoken_names(self) -> list[str]:
        """The class names as a prompt has them, with spaces for a folder name's underscores."""
        return [name.replace("_", " ") for name in self.class_names]

    def check(self, classes: int) -> None:
        """Refuse prompts that cannot be made. `classes` is the number expected, or 0 for any."""
        if len(self.class_names) < 2:
            raise InputError(f"CLIP needs the names of two or more classes. {_HOW_TO_NAME}")
        if classes not in (0, len(self.class_names)):
            raise ClassCountError(
                f"CLIP has {len(self.class_names)} class names, and {classes} classes are "
                f"expected. {_HOW_TO_NAME}"
            )
        self.by_class(ensemble=[])

    def by_class(self, ensemble: Sequence[Callable[[str], str]]) -> list[list[str]]:
        """Return each class's prompts. The `ensemble` has the templates of the mode `ensemble`."""
        names = self.spoken_names
        if self.mode == "custom":
            self._check_templates()
            return [[one.replace("{}", name) for one in self.templates] for name in names]
        texts = [[template(name) for template in ensemble] for name in names]
        if self.mode == "ensemble":
            return texts
        described = self._read_descriptions()
        if self.mode == "cupl":
            return described
        return [first + second for first, second in zip(texts, described, strict=True)]

    def _check_templates(self) -> None:
        for template in self.templates:
            if "{}" not in template:
                raise InputError(
                    f"The CLIP.PROMPT_TEMPLATE {template!r} has no {{}} for the class name. Add "
                    "one. A comma separates templates, unless they are a list in a config file."
                )

    def _read_descriptions(self) -> list[list[str]]:
        form = "a JSON file that maps each class name to a list of sentences"
        if self.descriptions is None:
            raise InputError(f"CLIP.PROMPT_MODE is {self.mode}. Set CLIP.PROMPT_PATH to {form}.")
        try:
            table = json.loads(self.descriptions.read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"CLIP.PROMPT_PATH cannot be read ({error}). Give {form}.") from error
        table, texts = table if isinstance(table, dict) else {}, []
        for name, spoken in zip(self.class_names, self.spoken_names, strict=True):
            found = table.get(name, table.get(spoken))
            if not (found and isinstance(found, list) and all(isinstance(t, str) for t in found)):
                raise InputError(f"{self.descriptions} has no prompts for {name!r}. Give {form}.")
            texts.append(found)
        return texts


def read_class_names(path: Path) -> list[str]:
    """Return the lines of a text file that are not blank, without a spreadsheet's quotes."""
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(
            f"The class names in {path} cannot be read ({error}). Give a UTF-8 text file with one "
            "name on each line."
        ) from error
    return [line.strip().strip('"') for line in lines if line.strip()]
