"""Opening what earlier releases stored. docs/formats.md describes the formats."""

import warnings
from collections.abc import Mapping
from typing import Any

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.storage.first_cuplot_auto import migrate_cuplot_auto

STATE_VERSION = 3  # of a method's state

# These are the keys of version 1, and their keys now.
_RENAMED_KEYS = {
    "_watch.latest": "_status_tracker.recent_predictions",
    "_window.samples": "_stream_mode.images.samples",
    "_window.next_slot": "_stream_mode.since_update",
    "_robust.gathered": "_stream_mode.images.samples",
    "_robust.predicted": "_stream_mode.predicted.samples",
    "_robust.told": "_stream_mode.difficulty.samples",
    "_robust.statistics.moments": "_stream_mode.statistics.moments",
    "_robust.statistics.shares": "_stream_mode.statistics.class_frequencies",
    "_robust.statistics.seen": "_stream_mode.statistics.seen",
    "_doubts.value": "_entropies.value",  # RoTTA
    "_numbers.value": "_arrivals.value",  # RoTTA
    "_predictor.slopes": "_predictor.jacobian",  # ZeroSiam
}


def migrate_state(state: dict[str, Any], prefix: str, method: Any) -> None:
    """Bring the entries of `state` under `prefix` to the current version, in place.

    A key is renamed only if `method` has the new one, since a user's class may have the old one.
    """
    version = int(state.get(prefix + "format_version", 1))
    if version > STATE_VERSION:
        raise InputError("The state has a later format. Upgrade cuplot_plugin to load it.")
    if version == STATE_VERSION:
        return
    own = method.state_dict()
    old = {key.removeprefix(prefix): state.pop(key) for key in [*state] if key.startswith(prefix)}
    if "_window.samples" in old:  # It was a ring, and was stored even if there was no window.
        if "_stream_mode.since_update" in own:
            oldest = int(old["_window.next_slot"])
            old["_window.samples"] = old["_window.samples"].roll(-oldest, 0)
        elif not len(old["_window.samples"]):
            del old["_window.samples"], old["_window.next_slot"]
    for old_key, new_key in _RENAMED_KEYS.items():
        if old_key in old and new_key in own:
            old[new_key] = old.pop(old_key)
    recent = _RENAMED_KEYS["_watch.latest"]  # The first states had no such entry.
    old.setdefault(recent, own[recent].new_full(own[recent].shape, -1))
    if "_router.idle" in own and old.keys() & {"_vigil._extra_state", "_detector.is_shifted"}:
        old = migrate_cuplot_auto(old, method.state_as_built(), method.model)
    old["format_version"] = own["format_version"]
    state.update({prefix + key: value for key, value in old.items()})


def migrate_run_state(tensors: dict[str, Any], no_outputs: Mapping[str, Any]) -> None:
    """Let a run whose state has no counts by class, or no outputs, continue without them."""
    for key, value in no_outputs.items():
        tensors.setdefault(key, value)
    counts = tensors["tally.counts"]
    tensors.setdefault("tally.class_counts", counts.new_zeros(len(counts), 0, 2))


def migrate_retired_keys(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return what stands for the retired keys of a stored config, and say that they are gone."""
    is_as_printed = str(stored.get("CUPLOT.SIMILARITY")).lower() == "l1"
    if stored:
        remedy = "Replace them with CUPLOT.AS_PRINTED true" if is_as_printed else "Delete them"
        warnings.warn(
            f"The config has keys that 0.2.0 removed, so its results may differ from those of "
            f"0.1.0: {', '.join(stored)}. {remedy}, or install 0.1.0 to repeat an old run.",
            stacklevel=1,
        )
    return {"CUPLOT.AS_PRINTED": True} if is_as_printed else {}


def includes_preprocessing(state: Mapping[str, Any], note: Mapping[str, Any]) -> bool:
    """Return whether `--save-state` stored the network inside its wrapper, as in release 0.1.0."""
    return bool(note) and "adapted_from" not in state


def differing_from_released_defaults(
    settings: Mapping[str, Any], defaults: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the settings that name a run or a tuned config, so that no new default renames one.

    LAYERS.EARLY_PATCHES was true by default in release 0.1.0, and matters only with EARLY_LR.
    """
    if settings.get("LAYERS.EARLY_LR"):
        defaults = {**defaults, "LAYERS.EARLY_PATCHES": True}
    else:
        settings = {key: value for key, value in settings.items() if key != "LAYERS.EARLY_PATCHES"}
    return {key: value for key, value in settings.items() if value != defaults.get(key)}
