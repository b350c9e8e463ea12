"""The keys and defaults that a config has by the method and the data set that it names."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from cuplot_plugin.base.catalogue import DATA_SETS, METHODS, is_shipped
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.options import Option, own_options, specs_of
from cuplot_plugin.base.user_code import code_of, names_a_file
from cuplot_plugin.config.schema import DEFAULTS, KEYS, METHOD_KEYS
from cuplot_plugin.core.adapter import traits_of
from cuplot_plugin.core.registry import method_class, method_name, split_hook

METHOD, DATA_SET = "MODEL.ADAPTATION", "CORRUPTION.DATASET"
# A tuned config stays tuned whatever these are.
_NEVER_TUNED = {"RNG_SEED", "MIXED_PRECISION", "CHANNELS_LAST", "CURRICULUM.BACKEND"}


def method_keys(reference: str) -> dict[str, Option]:
    return specs_of(traits_of(method_class(reference)).groups)


def data_set_keys(reference: str) -> dict[str, Option]:
    """A shipped set has none."""
    is_foreign = ".py" in reference or reference in DATA_SETS.foreign_names
    return specs_of(own_options(DATA_SETS.find(reference))) if is_foreign else {}


def foreign_keys(values: Mapping[str, Any]) -> dict[str, Option]:
    """Those that a user's method or data set declares."""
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
    kind, specs = method_class(values.get(METHOD, DEFAULTS[METHOD])), foreign_keys(values)
    own = {key: spec.default for key, spec in specs.items()}
    # In a config, our methods were released with each key's default. Their files give the rates.
    own |= {} if is_shipped(kind) else traits_of(kind).defaults
    return DEFAULTS | {key: (specs.get(key) or KEYS[key]).parse(key, own[key]) for key in own}


def portable(values: Mapping[str, Any]) -> dict[str, Any]:
    """For another process, which knows no name that this one has registered."""
    method = values.get(METHOD, DEFAULTS[METHOD])
    method = method if names_a_file(method) else METHODS.portable(*split_hook(method))
    data_set = DATA_SETS.portable(values.get(DATA_SET, DEFAULTS[DATA_SET]))
    return {**values, METHOD: method, DATA_SET: data_set}


def tuning_digest(values: Mapping[str, Any]) -> str:
    """From what differs from the defaults, so that a new key changes no digest."""
    method, defaults = values.get(METHOD, DEFAULTS[METHOD]), defaults_for(values)
    keys = method_keys(method).keys() - _NEVER_TUNED
    chosen = {key: values[key] for key in keys if values.get(key, defaults[key]) != defaults[key]}
    origin = METHODS.origin_of(split_hook(method)[0])
    code = [code_of(origin[0]).sha256] if origin else []
    text = json.dumps([method_name(method), chosen, *code], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:12]
