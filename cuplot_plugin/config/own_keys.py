"""The keys and defaults that depend on which method and data set a config names."""

from collections.abc import Mapping
from typing import Any

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.options import Option, own_options, specs_of
from cuplot_plugin.base.registry import DATA_SETS, METHODS, is_shipped
from cuplot_plugin.base.text import short_hash
from cuplot_plugin.base.user_code import code_of, names_a_file
from cuplot_plugin.config.schema import DEFAULTS, KEYS, METHOD_KEYS
from cuplot_plugin.core.adapter import traits_of
from cuplot_plugin.core.registry import method_class, method_name, split_hook
from cuplot_plugin.storage.migrations import differing_from_released_defaults

METHOD, DATA_SET = "MODEL.ADAPTATION", "CORRUPTION.DATASET"
# A tuned config still counts as tuned when these change.
_NEVER_TUNED = {"RNG_SEED", "MIXED_PRECISION", "CHANNELS_LAST", "CURRICULUM.BACKEND"}


def method_keys(reference: str) -> dict[str, Option]:
    """Return the specification of every key that the method takes."""
    return specs_of(traits_of(method_class(reference)).groups)


def data_set_keys(reference: str) -> dict[str, Option]:
    """Return the keys that a user's data set declares. The shipped ones have none."""
    is_foreign = ".py" in reference or reference in DATA_SETS.foreign_names
    return specs_of(own_options(DATA_SETS.find(reference))) if is_foreign else {}


def foreign_keys(values: Mapping[str, Any]) -> dict[str, Option]:
    """Return the keys that the config's method and data set declare, if those are the user's."""
    kind = method_class(values.get(METHOD, DEFAULTS[METHOD]))
    of_method = {} if is_shipped(kind) else specs_of(own_options(kind))
    of_data = data_set_keys(values.get(DATA_SET, DEFAULTS[DATA_SET]))
    clashes = of_method.keys() & (KEYS.keys() - METHOD_KEYS) | of_data.keys() & (KEYS | of_method)
    if clashes:
        raise InputError(
            f"The key {min(clashes)} is taken. Give your Options class another `node`."
        )
    return of_method | of_data


def defaults_for(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return every key's default, under the method and the data set that `values` name."""
    kind, specs = method_class(values.get(METHOD, DEFAULTS[METHOD])), foreign_keys(values)
    own = {key: spec.default for key, spec in specs.items()} | dict(traits_of(kind).defaults)
    return DEFAULTS | {key: (specs.get(key) or KEYS[key]).parse(key, own[key]) for key in own}


def portable(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values for another process, which knows no name that this one has registered."""
    method = values.get(METHOD, DEFAULTS[METHOD])
    method = method if names_a_file(method) else METHODS.portable(*split_hook(method))
    data_set = DATA_SETS.portable(values.get(DATA_SET, DEFAULTS[DATA_SET]))
    return {**values, METHOD: method, DATA_SET: data_set}


def has_digest(values: Mapping[str, Any], digest: str) -> bool:
    """Return whether this is their digest. Release 0.1.0 hashed the bytes of a user's files."""
    return digest in (tuning_digest(values), tuning_digest(values, by_bytes=True))


def tuning_digest(values: Mapping[str, Any], by_bytes: bool = False) -> str:
    """Hash the method and its options. Defaults are left out, so a new key changes no digest."""
    method, defaults = values.get(METHOD, DEFAULTS[METHOD]), defaults_for(values)
    keys = method_keys(method).keys() - _NEVER_TUNED
    options = {key: values.get(key, defaults[key]) for key in keys}
    origin = METHODS.origin_of(split_hook(method)[0])
    # Stored digests of shipped methods were made against the common defaults.
    chosen = differing_from_released_defaults(options, defaults if origin else DEFAULTS)
    files = [code_of(origin[0])] if origin else []
    hashes = [code.sha256 if by_bytes else code.syntax_sha256 for code in files]
    return short_hash([method_name(method), chosen, *hashes], 12)


def with_released_defaults(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a config that release 0.1.0 tuned leaves unsaid, and has another default now.

    Such a config is known by its digest, which matches only under the earlier defaults.
    """
    digest = values.get("TUNING.DIGEST")
    if not digest or has_digest(values, digest):
        return {}
    kind = method_class(values.get(METHOD, DEFAULTS[METHOD]))
    earlier = {"OPTIM.LR": DEFAULTS["OPTIM.LR"]} if is_shipped(kind) else {}
    if values.get("LAYERS.EARLY_LR"):
        earlier["LAYERS.EARLY_PATCHES"] = True
    unsaid = {key: value for key, value in earlier.items() if key not in values}
    return unsaid if has_digest({**values, **unsaid}, digest) else {}
