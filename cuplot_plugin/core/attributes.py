"""A user's plain attributes, such as a counter or a running mean, which no `state_dict` holds.

They are state all the same. A reset puts them back, and a run saves those that it can.
"""

import hashlib
import io
import pickle
from collections.abc import Collection, Iterator
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

_OF_EVERY_MODULE = frozenset(vars(nn.Module()))
_PLAIN_VALUES = (bool, int, float, str, type(None))


class Changes(NamedTuple):
    values: dict[str, Any]  # JSON can hold these.
    tensors: dict[str, Tensor]


class Originals(NamedTuple):
    """The attributes as they were built. This does not refer to the method, which holds it."""

    modules: list[str]  # These are the names of the user's own modules, the method's being "".
    copies: dict[str, Any]
    not_copied: set[str]


class PlainAttributes:
    """The attributes of a user's method, and of the modules of theirs in it, but for `ours`."""

    def __init__(self, method: nn.Module, ours: Collection[str], originals: Originals) -> None:
        self._method, self._ours = method, ours
        self._modules = {name: method.get_submodule(name) for name in originals.modules}
        self._first, self._not_copied = originals.copies, originals.not_copied

    @classmethod
    def copy(cls, method: nn.Module, model: nn.Module, ours: Collection[str]) -> Originals:
        in_model = {type(module) for module in model.modules()}
        kinds = {name: type(module) for name, module in method.named_modules()}
        own = [name for name, kind in kinds.items() if kind not in in_model and _is_the_users(kind)]
        attributes = cls(method, ours, originals := Originals(own, {}, set()))
        shared = attributes._shared()
        for key, value in attributes._current():
            try:
                originals.copies[key] = deepcopy(value, shared)
            except Exception:  # It may be an open file, a lock or an iterator, for example.
                originals.not_copied.add(key)
        return originals

    def restore(self) -> None:
        """Make the attributes what they were when the method was built."""
        for key in dict(self._current()).keys() - self._first.keys() - self._not_copied:
            name, _, attribute = key.rpartition(".")
            delattr(self._modules[name], attribute)
        self._set(deepcopy(self._first, self._shared()))

    def changed(self) -> Changes | None:
        """Return those that differ from their first values, or None if one cannot be saved."""
        changes = Changes({}, {})
        for key, value in self._current():
            if type(value) in _PLAIN_VALUES:
                changes.values[key] = value
            elif type(value) is Tensor:
                changes.tensors[key] = value.detach()
                changes.values[key] = {"device": value.device.type}
            elif key not in self._not_copied and _digest(value) != _digest(self._first.get(key)):
                return None
        return changes

    def load(
        self, values: dict[str, Any], tensors: dict[str, Tensor], device: torch.device
    ) -> None:
        """Take what `changed` returned. A tensor that was not on the CPU goes to `device`."""
        on_cpu = {"device": "cpu"}
        self._set(
            values | {k: v if values[k] == on_cpu else v.to(device) for k, v in tensors.items()}
        )

    def _set(self, values: dict[str, Any]) -> None:
        for key, value in values.items():
            name, _, attribute = key.rpartition(".")
            vars(self._modules[name])[attribute] = value

    def _current(self) -> Iterator[tuple[str, Any]]:
        for name, module in self._modules.items():
            for attribute, value in vars(module).items():
                is_ours = attribute in self._ours or _is_shipped(type(value))
                is_data = isinstance(value, DataLoader | Dataset) or attribute == "source"
                if not (is_ours or is_data or attribute in _OF_EVERY_MODULE):
                    yield f"{name}.{attribute}", value

    def _shared(self) -> dict[int, Any]:
        """Return what a copy must go on referring to, as a memo for `deepcopy`."""
        if not self._modules:
            return {}
        method = self._method
        return {
            id(part): part for part in (*method.modules(), *method.parameters(), *method.buffers())
        }


class _Hasher(pickle.Pickler):
    def persistent_id(self, obj: Any) -> Any:
        if isinstance(obj, nn.Module | nn.Parameter | type):
            return id(obj)
        if isinstance(obj, Tensor):
            return obj.detach().cpu().reshape(-1).view(torch.uint8).numpy().tobytes()
        return None


def _digest(value: Any) -> bytes:
    """Hash a value's content. The pickle is only hashed, and is never stored or loaded."""
    hasher = _Hasher(file := io.BytesIO())
    hasher.fast = True  # Equal values then give equal bytes, whichever objects they share.
    try:
        hasher.dump(value)
    except Exception:  # It is a function, for example, and so holds no state.
        return b""
    return hashlib.sha256(file.getvalue()).digest()


def _is_shipped(kind: type) -> bool:
    return kind.__module__.startswith("cuplot_plugin.")


def _is_the_users(kind: type) -> bool:
    """Return whether the user wrote the class, or one that it derives from."""
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    return bool(packages - {"builtins", "abc", "typing", "cuplot_plugin", "torch", "torchvision"})
