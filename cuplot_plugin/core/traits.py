"""What a method declares about itself, as keywords of its class; and its options' values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.options import Options, filled, option
from cuplot_plugin.modes.table import MODES


class Protocol(Options):
    node = "TEST"

    predict: str = option(
        "",
        "Predict before or after the batch's update. Unset: after for CUPLOT, NEO and "
        "T3A, else before.",
        choices=("before", "after"),
    )
    episodic: bool = option(False, "Reset before every batch.", key="MODEL.EPISODIC")
    mixed_precision: bool = option(
        False, "Autocast: float16 on CUDA, bfloat16 on the CPU.", key="MIXED_PRECISION"
    )
    channels_last: bool = option(
        False,
        "Feed images channels-last, if the model takes that. It is faster, and rounds differently.",
        key="CHANNELS_LAST",
    )
    rng_seed: int = option(
        1, "Seeds the stream's order and the method.", least=0, below=2**32, key="RNG_SEED"
    )


@dataclass(frozen=True)
class Traits:
    """docs/extending.md describes them. A subclass inherits those that it does not give."""

    groups: tuple[type[Options], ...] = (Protocol, *(mode.Options for mode in MODES))
    revision: int = 1
    predicts: str = "before"
    staged: bool = False
    repeats_whole: bool = False
    source: bool | Callable[[Callable[[str], Any]], bool] = False
    defaults: Mapping[str, Any] = field(default_factory=dict)  # by config key
    fixed: Mapping[str, Any] = field(default_factory=dict)  # likewise

    def options(self, given: Mapping[str, Any]) -> dict[type[Options], Any]:
        """Each group, from values by config key. Those that contradict each other are refused."""
        groups = {
            group: filled(group, {**self.defaults, **given, **self.fixed}) for group in self.groups
        }
        values = values_of(groups)
        modes = [mode for mode in MODES if mode.is_on(groups[mode.Options])]
        for mode in modes:  # each decides which samples are predicted together, so one at most
            others = [other.key for other in modes if other is not mode]
            for other in others + [key for key in mode.excludes if values.get(key)]:
                raise InputError(f"{mode.key} does not work with {other}. Unset one of the two.")
        return groups

    def unused(self, given: Mapping[str, Any]) -> list[str]:
        """The keys that have no effect, with these values."""
        groups = self.options(given)
        values, idle = values_of(groups), []
        for group, options in groups.items():
            for key, (_, spec) in group.declared().items():
                overruled = key in given and spec.parse(key, given[key]) != values[key]
                idle += [key] * bool(overruled or (spec.only_if and not spec.only_if(options)))
        return idle


def values_of(groups: Mapping[type[Options], Options]) -> dict[str, Any]:
    return {
        key: getattr(options, name)
        for group, options in groups.items()
        for key, (name, _) in group.declared().items()
    }
