"""Options that check themselves. One declaration serves keywords, configs, tuning and the docs."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, is_dataclass, replace
from functools import cache
from types import SimpleNamespace
from typing import Any, ClassVar, Self, TypeVar

from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.base.retired import RETIRED_KEYS, retired
from cuplot_plugin.base.text import snake_case

_Value = TypeVar("_Value")
_Group = TypeVar("_Group", bound="Options")
_TRUE, _FALSE = ("true", "yes", "on", "1"), ("false", "no", "off", "0")


def option(default: _Value, doc: str = "", **details: Any) -> _Value:
    """Declare a field of an `Options` class.

    Args:
        default: A bool, a number, a text, or a list of one of those. It also gives the type.
        doc: A sentence that says what the option does.
        **details: `least`, `above`, `most`, `below` and `choices` limit the value. `search` is what
            tuning tries: a list, or a range `(least, most)`. `only_if` is a function of the options
            that says whether this one has any effect. `key` gives it another config key.

    Example:
        >>> momentum: float = option(0.999, "The teacher's momentum.", least=0, most=1)
    """
    return Option(default, doc, **details)  # type: ignore[return-value]


class Options(SimpleNamespace):
    """A group of options. Declare it inside a method or a data set, as the class `Options`.

    The field `gamma` of `Margin.Options` is the config key `MARGIN.GAMMA`, the keyword `gamma` of
    `adapt`, and `self.options.gamma` in the method. Set `node` to choose another prefix.

    Args:
        **values: The fields that differ from their defaults.

    Example:
        >>> class Margin(Method):
        ...     class Options(cuplot_plugin.Options):
        ...         gamma: float = option(1.0, "The margin's weight.", least=0, search=(0.1, 10))
    """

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
        """Return a copy with some values changed."""
        return type(self)(**vars(self) | changes)

    @classmethod
    @cache
    def declared(cls) -> dict[str, tuple[str, "Option"]]:
        """Return each field's name and specification by config key. Inherited ones keep theirs."""
        fields = {}
        for owner in reversed(cls.__mro__):
            annotations = inspect.get_annotations(owner)
            for name, value in vars(owner).items():
                if name != "node" and (name in annotations or isinstance(value, Option)):
                    key = f"{getattr(owner, 'node', cls.node)}.{name}".upper()
                    spec = _complete_spec(key, value, annotations.get(name))
                    fields[name] = spec.key or key, spec
        return {key: (name, spec) for name, (key, spec) in fields.items()}


@dataclass(frozen=True)
class Option:
    """The specification of one option. `option` describes its fields."""

    default: Any
    doc: str
    choices: Sequence[Any] = ()
    least: float | None = None
    above: float | None = None
    most: float | None = None
    below: float | None = None
    item: type | None = None  # This is the type of a list's entries, and None for a single value.
    key: str = ""
    search: Sequence[Any] = ()
    only_if: Callable[[Any], object] | None = None

    def parse(self, name: str, value: Any) -> Any:
        """Return `value` in the option's type, or raise an error. Text such as "1e-3" is read."""
        if self.item is None:
            return self._parse_one(name, value, type(self.default))
        if isinstance(value, str):
            value = [entry.strip(" '\"") for entry in value.strip().strip("[]()").split(",")]
            value = [entry for entry in value if entry]
        entries = value if isinstance(value, list | tuple) else [value]
        if list(entries) == [""]:  # This is how the host says that a key does not apply.
            return list(self.default)
        if self.default and not entries:
            raise InputError(f"{name} is empty. Give at least one value.")
        return [self._parse_one(name, entry, self.item) for entry in entries]

    @property
    def bounds(self) -> str:
        """The limits in words, such as "at least 0 and below 1"."""
        words = ("at least", "above", "at most", "below")
        limits = zip(words, (self.least, self.above, self.most, self.below), strict=True)
        return " and ".join(f"{word} {limit}" for word, limit in limits if limit is not None)

    def _parse_one(self, name: str, value: Any, kind: type) -> Any:
        if isinstance(value, list | tuple | Mapping):
            raise InputError(f"{name} is {value!r}. Give a single value.")
        text = "" if value is None else str(value)
        if kind is bool:
            if text.lower() not in _TRUE + _FALSE:
                raise InputError(f"{name} is {value!r}. Give true or false.")
            return text.lower() in _TRUE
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
            bounds = f" that is {self.bounds}" if self.bounds else ""
            raise InputError(f"{name} is {text!r}. Give {wanted}{bounds}.")
        return kind(number)


def _complete_spec(key: str, value: Any, annotation: object) -> Option:
    """Return a field's specification, with the types that its default and annotation imply."""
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
            spec = replace(spec, search=ends)  # It is no range, so these are the values to try.
    return spec


def own_options(owner: type) -> list[type[Options]]:
    """Return a list with the inner class `Options` of a method or a data set, if it has one.

    Unless that class sets `node`, it gets its owner's name: `SelfTraining` gives `SELF_TRAINING`.
    """
    groups = []
    for base in reversed(owner.__mro__):
        if (group := vars(base).get("Options")) is None:
            continue
        if not (isinstance(group, type) and issubclass(group, Options)) or is_dataclass(group):
            raise InputError(
                f"{base.__name__}.Options must subclass cuplot_plugin.Options, and be no dataclass."
            )
        if "node" not in vars(group):
            group.node = snake_case(base.__name__).upper()
        groups.append(group)
    return groups[-1:]


def specs_of(groups: Iterable[type[Options]]) -> dict[str, Option]:
    """Return the specifications of the groups' options, by config key."""
    return {key: spec for group in groups for key, (_, spec) in group.declared().items()}


def values_by_key(groups: Iterable[Options]) -> dict[str, Any]:
    """Return the values of the groups' options, by config key."""
    return {
        key: getattr(group, name) for group in groups for key, (name, _) in group.declared().items()
    }


def keyword_of(key: str) -> str:
    """Return a config key's unambiguous keyword: `OPTIM.LR` gives `optim_lr`."""
    return key.lower().replace(".", "_")


def by_key(groups: Iterable[type[Options]], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords' values by config key. `lr`, `optim_lr` and `OPTIM.LR` are the same."""
    names = {key: name for group in groups for key, (name, _) in group.declared().items()}
    values = {}
    for keyword, value in keywords.items():
        keys = [key for key in names if keyword in (key, keyword_of(key))]
        keys = keys or [key for key, name in names.items() if keyword == name]
        # A method's own option may be called `restore`, and then `test_restore` is ours.
        keys = [key for key in keys if not key.startswith("TEST.")] or keys
        if not keys:
            _refuse_retired(keyword, nodes={key.partition(".")[0] for key in names})
            raise unknown("keyword", keyword, names.values())
        if len(keys) > 1:
            spelled = " or ".join(map(keyword_of, keys))
            raise InputError(f"The keyword {keyword!r} is ambiguous. Write {spelled}.")
        values[keys[0]] = value
    return values


def _refuse_retired(keyword: str, nodes: set[str]) -> None:
    for key in RETIRED_KEYS:
        node, _, leaf = key.partition(".")
        if node in nodes and keyword in (key, keyword_of(key), leaf.lower()):
            raise retired(key)


def build_options(group: type[_Group], values: Mapping[str, Any]) -> _Group:
    """Build a group of options from values by config key. Other groups' keys are ignored."""
    own = group.declared().items()
    return group(**{name: values[key] for key, (name, _) in own if key in values})
