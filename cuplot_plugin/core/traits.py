"""What a method declares about itself, and the options that every method takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.options import (
    Options,
    build_options,
    by_key,
    option,
    specs_of,
    values_by_key,
)
from cuplot_plugin.modes import MODE_OPTIONS, select_mode


class ProtocolOptions(Options):
    node = "TEST"

    predict: str = option(
        "",
        "Predict before or after the batch's update. Unset: after for CUPLOT, NEO and "
        "T3A, else before.",
        choices=("before", "after"),
    )
    episodic: bool = option(False, "Reset before every batch.", key="MODEL.EPISODIC")
    restore: bool = option(
        False,
        "Restore each image's spectrum and colour before the method gets it. This needs a "
        "reference, or TEST.ASSUME_PHOTOS. cuplot_auto decides that for itself, and ignores this.",
    )
    assume_photos: bool = option(
        False,
        "Without a reference, restore towards the spectrum of natural photographs. That needs no "
        "source data, but can harm other kinds of image.",
        only_if=lambda o: o.restore,
    )
    temporal: bool = option(
        False,
        "Neighbours in the stream tend to share a class, so let earlier ones inform the next.",
    )
    mixed_precision: bool = option(
        False, "Autocast: float16 on CUDA, bfloat16 on the CPU.", key="MIXED_PRECISION"
    )
    channels_last: bool = option(
        False,
        "Feed images channels-last, if that is safe with the model. It is faster, and rounds "
        "differently.",
        key="CHANNELS_LAST",
    )
    rng_seed: int = option(
        1, "Seeds the stream's order and the method.", least=0, below=2**32, key="RNG_SEED"
    )


@dataclass(frozen=True)
class Traits:
    """The keywords of `class Mine(Method, predicts="after")`. A subclass inherits them."""

    predicts: str = "before"  # Whether logits are from "before" or "after" the batch's update.
    learns: bool = False  # Batches change its state. Defining `forward_and_adapt` implies this.
    staged: bool = False  # It takes the CURRICULUM keys, as CUPLOT does. Others have one stage.
    repeats_whole: bool = False  # Each of OPTIM.STEPS runs `begin_batch` and `end_batch`.
    source: bool | Callable[[Callable[[str], Any]], bool] = False  # It takes source data.
    restores: bool = False  # It restores its own inputs, and so always takes a reference.
    revision: int = 1  # This is raised when its results change, so that runs are repeated.
    defaults: Mapping[str, Any] = field(default_factory=dict)  # Its own defaults for shared keys.
    fixed: Mapping[str, Any] = field(default_factory=dict)  # Values that nothing overrides.
    groups: tuple[type[Options], ...] = (ProtocolOptions, *MODE_OPTIONS)  # `takes` adds to these.

    def by_key(self, keywords: Mapping[str, Any]) -> dict[str, Any]:
        """Return the values of keywords such as `lr` by config key, and refuse unknown ones."""
        if "stages" in keywords and not any(k.endswith(".STAGES") for k in specs_of(self.groups)):
            raise InputError("stages needs a curriculum. Add _curriculum to the method's name.")
        return by_key(self.groups, keywords)

    def options(self, given: Mapping[str, Any]) -> dict[type[Options], Any]:
        """Build each group of options from values by config key, and refuse contradictions."""
        values = {**self.defaults, **given, **self.fixed}
        groups = {group: build_options(group, values) for group in self.groups}
        select_mode(groups)
        return groups

    def unused(self, given: Mapping[str, Any]) -> list[str]:
        """Return the config keys that have no effect when these values are given."""
        groups, unused = self.options(given), []
        values = values_by_key(groups.values())
        for group, options in groups.items():
            for key, (_, spec) in group.declared().items():
                is_overridden = key in given and spec.parse(key, given[key]) != values[key]
                if is_overridden or (spec.only_if and not spec.only_if(options)):
                    unused.append(key)
        return unused
