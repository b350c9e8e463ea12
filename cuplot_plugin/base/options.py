"""Options that check themselves. One declaration serves keywords, configs, tuning and the docs."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, is_dataclass, replace
from functools import cache
from types import SimpleNamespace
from typing import Any, ClassVar, Self, TypeVar

from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.base.text import snake_case

_T = TypeVar("_T")
_O = TypeVar("_O", bound="Options")
_TRUTH = dict.fromkeys(["true", "yes", "on", "1"], True) | dict.fromkeys(
    ["false", "no", "off", "0"], False
)


@dataclass(frozen=True)
class Option:
    """A key's default, meaning and allowed values. A tuple as the default makes it a list."""

    default: Any
    doc: str
    choices: Sequence[Any] = ()
    least: float | None = None
    above: float | None = None
    most: float | None = None
    below: float | None = None
    item: type | None = None  # the type of a list's entries
    key: str = ""  # the config key of a field that is not in its class's node
    search: Sequence[Any] = ()  # for tuning: a list of values, or a tuple (least, most)
    only_if: Callable[[Any], object] | None = None  # of its group: whether it has any effect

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
            number = self._parse_number(name, text, kind)
            if self.choices and number not in self.choices:
                raise unknown(name, text, map(str, self.choices))
            return number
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


def option(default: _T, doc: str = "", **details: Any) -> _T:
    """A field of an `Options` class. docs/extending.md lists the `details`."""
    return Option(default, doc, **details)  # type: ignore[return-value]


class Options(SimpleNamespace):
    """A group of options. The field `lr` in the node `OPTIM` is the config key `OPTIM.LR`."""

    node: ClassVar[str]

    def __init__(self, **values: Any) -> None:
        for key, (name, spec) in self.declared().items():
            setattr(self, name, spec.parse(key, values.pop(name, spec.default)))
        if values:
            raise unknown("option", min(values), vars(self))
        self.check()

    def check(self) -> None:
        """Raise a ValueError if the values contradict each other."""

    def replaced(self, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)

    @classmethod
    @cache
    def declared(cls) -> dict[str, tuple[str, Option]]:
        """Each field's name and specification, by config key. An inherited field keeps its key."""
        fields = {}
        for owner in reversed(cls.__mro__):
            annotations = inspect.get_annotations(owner)
            for name, value in vars(owner).items():
                if name != "node" and (name in annotations or isinstance(value, Option)):
                    key = f"{getattr(owner, 'node', cls.node)}.{name}".upper()
                    spec = _completed(key, value, annotations.get(name))
                    fields[name] = spec.key or key, spec
        return {key: (name, spec) for name, (key, spec) in fields.items()}


def _completed(key: str, value: Any, annotation: object) -> Option:
    """With the types that its declaration implies."""
    spec = value if isinstance(value, Option) else Option(value, "")
    if annotation in (float, "float") and isinstance(spec.default, int):
        spec = replace(spec, default=float(spec.default))
    if isinstance(spec.default, list | tuple) and spec.default:
        spec = replace(spec, item=spec.item or type(spec.default[0]))
    if isinstance(spec.default, list | tuple) and "[float" in str(annotation):
        spec = replace(spec, item=float)
    if not isinstance(spec.search, tuple):
        spec = replace(spec, search=list(spec.search))
    if (spec.item or type(spec.default)) not in (bool, int, float, str):
        raise InputError(
            f"The default of {key} is {spec.default!r}. Give a bool, a number, a text, or a list "
            "of one of those."
        )
    if isinstance(spec.search, tuple) and spec.search:
        ends = [spec.parse(f"An end of the search range of {key}", end) for end in spec.search]
        if len(ends) != 2 or type(spec.default) not in (int, float):
            spec = replace(spec, search=ends)  # no range, so they are the values to try
    return spec


def own_options(owner: type) -> list[type[Options]]:
    """The class `Options` of a method or a data set, if it has one. Its node has their name."""
    for base in reversed(owner.__mro__):
        group = vars(base).get("Options")
        if not isinstance(group, type):
            continue
        has_fields = any(isinstance(value, Option) for value in vars(group).values())
        if is_dataclass(group) if issubclass(group, Options) else has_fields:
            raise InputError(
                f"{base.__name__}.Options must subclass cuplot_plugin.Options, and be no dataclass."
            )
        if issubclass(group, Options) and "node" not in vars(group):
            group.node = snake_case(base.__name__).upper()
    group = getattr(owner, "Options", None)
    return [group] if isinstance(group, type) and issubclass(group, Options) else []


def specs_of(groups: Iterable[type[Options]]) -> dict[str, Option]:
    return {key: spec for group in groups for key, (_, spec) in group.declared().items()}


def keyword_of(key: str) -> str:
    """A config key's unambiguous keyword: `OPTIM.LR` gives `optim_lr`."""
    return key.lower().replace(".", "_")


def by_key(groups: Iterable[type[Options]], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """From keywords, which are config keys in lower case, with or without their node."""
    names = {key: name for group in groups for key, (name, _) in group.declared().items()}
    values = {}
    for keyword, value in keywords.items():
        keys = [key for key in names if keyword == keyword_of(key)]
        keys = keys or [key for key, name in names.items() if keyword == name]
        if not keys:
            raise unknown("keyword", keyword, names.values())
        if len(keys) > 1:
            spelled = " or ".join(map(keyword_of, keys))
            raise InputError(f"The keyword {keyword!r} is ambiguous. Write {spelled}.")
        values[keys[0]] = value
    return values


def filled(group: type[_O], values: Mapping[str, Any]) -> _O:
    """From those of the config keys' `values` that are its own."""
    own = group.declared().items()
    return group(**{name: values[key] for key, (name, _) in own if key in values})
