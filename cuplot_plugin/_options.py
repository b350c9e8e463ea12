"""Options that check themselves. One declaration serves keywords, the yacs schema and its docs."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from cuplot_plugin._errors import InputError, unknown

_T = TypeVar("_T")
_TRUTH = dict.fromkeys(["true", "yes", "on", "1"], True) | dict.fromkeys(
    ["false", "no", "off", "0"], False
)


@dataclass(frozen=True)
class Option:
    """A key's default, meaning and allowed values. A tuple as the default makes it a list."""

    default: Any
    doc: str
    choices: tuple[str, ...] = ()
    least: float | None = None
    above: float | None = None
    most: float | None = None
    below: float | None = None
    item: type | None = None  # the type of a list's entries
    key: str = ""  # the config key of a field that is not in its class's node

    def parse(self, name: str, value: Any) -> Any:
        """`value` as what it looks like: text is read according to the default's type."""
        if self.item is None:
            return self._parse_one(name, value, type(self.default))
        if isinstance(value, str):
            value = [entry.strip(" '\"") for entry in value.strip().strip("[]()").split(",")]
            value = [entry for entry in value if entry]
        entries = value if isinstance(value, list | tuple) else [value]
        if list(entries) == [""]:  # the host's way to say that a key does not apply
            return list(self.default)
        if self.default and not entries:
            raise InputError(f"{name} is empty. Give at least one value.")
        return [self._parse_one(name, entry, self.item) for entry in entries]

    @property
    def bounds(self) -> str:
        words = ("at least", "above", "at most", "below")
        limits = zip(words, (self.least, self.above, self.most, self.below), strict=True)
        return " and ".join(f"{word} {limit}" for word, limit in limits if limit is not None)

    def _parse_one(self, name: str, value: Any, kind: type) -> Any:
        if isinstance(value, list | tuple | Mapping):
            raise InputError(f"{name} is {value!r}. Give a single value.")
        text = "" if value is None else str(value)
        if kind is bool:
            if text.lower() not in _TRUTH:
                raise InputError(f"{name} is {value!r}. Give true or false.")
            return _TRUTH[text.lower()]
        if kind is not str:
            return self._parse_number(name, text, kind)
        if not self.choices or text == self.default:
            return text
        for choice in self.choices:
            if choice.lower() == text.strip().lower():
                return choice
        raise unknown(name, text, self.choices)

    def _parse_number(self, name: str, text: str, kind: type) -> Any:
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not (
            math.isfinite(number)
            and (kind is float or number.is_integer())
            and (self.least is None or number >= self.least)
            and (self.above is None or number > self.above)
            and (self.most is None or number <= self.most)
            and (self.below is None or number < self.below)
        ):
            wanted = "a number" if kind is float else "a whole number"
            bounds = self.bounds and f" that is {self.bounds}"
            raise InputError(f"{name} is {text!r}. Give {wanted}{bounds}.")
        return kind(number)


def option(default: _T, doc: str, **limits: Any) -> _T:
    """A field of an `Options` class."""
    metadata = {"option": Option(default, doc, **limits)}
    return dataclasses.field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Options:
    """A group of options. The field `lr` in the node `OPTIM` is the config key `OPTIM.LR`."""

    node: ClassVar[str]

    def __post_init__(self) -> None:
        for key, (name, spec) in self.declared().items():
            object.__setattr__(self, name, spec.parse(key, getattr(self, name)))

    @classmethod
    def declared(cls) -> dict[str, tuple[str, Option]]:
        """Each field's name and specification, by config key."""
        specs = {field.name: field.metadata["option"] for field in dataclasses.fields(cls)}
        return {
            spec.key or f"{cls.node}.{name.upper()}": (name, spec) for name, spec in specs.items()
        }


def keyword_of(key: str) -> str:
    """A config key's unambiguous keyword: `OPTIM.LR` gives `optim_lr`."""
    return key.lower().replace(".", "_")


def fill(groups: list[type[Options]], keywords: Mapping[str, Any]) -> dict[type[Options], Options]:
    """Build each group from keywords, which are config keys in lower case, with or without node."""
    owners = {key: (group, name) for group in groups for key, (name, _) in group.declared().items()}
    values: dict[type[Options], dict[str, Any]] = {group: {} for group in groups}
    for keyword, value in keywords.items():
        keys = [key for key, (_, name) in owners.items() if keyword in (name, keyword_of(key))]
        if not keys:
            raise unknown("keyword", keyword, [name for _, name in owners.values()])
        if len(keys) > 1:
            spelled = " or ".join(map(keyword_of, keys))
            raise InputError(f"The keyword {keyword!r} is ambiguous. Write {spelled}.")
        group, name = owners[keys[0]]
        values[group][name] = value
    return {group: group(**values[group]) for group in groups}
