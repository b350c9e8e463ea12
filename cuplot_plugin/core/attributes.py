"""A user's plain attributes, such as a counter or a running mean, which no `state_dict` holds.

They are state all the same. A reset puts them back, and a run saves those that it can.
"""

import hashlib
import io
import pickle
from collections import deque
from collections.abc import Collection, Iterator
from copy import deepcopy
from types import FunctionType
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
    digests: dict[str, bytes | None]
    # Each list, dict, set and plain object among them is paired with a copy of what it held. It is
    # refilled and not replaced, since a hook or a closure may refer to it too.
    containers: list[tuple[Any, Any]]


class PlainAttributes:
    """The attributes of a user's method, and of the modules of theirs in it, but for `ours`."""

    def __init__(self, method: nn.Module, ours: Collection[str], originals: Originals) -> None:
        self._method, self._ours = method, ours
        self._modules = {name: method.get_submodule(name) for name in originals.modules}
        self._first, self._not_copied = originals.copies, originals.not_copied
        self._digests, self._containers = originals.digests, originals.containers

    @classmethod
    def copy(cls, method: nn.Module, model: nn.Module, ours: Collection[str]) -> Originals:
        in_model = {type(module) for module in model.modules()}
        kinds = {name: type(module) for name, module in method.named_modules()}
        own = [name for name, kind in kinds.items() if kind not in in_model and _is_the_users(kind)]
        attributes = cls(method, ours, originals := Originals(own, {}, set(), {}, []))
        for key, value in attributes._current():
            shared = attributes._shared()
            try:
                containers = list(_containers_in(value, shared))
                originals.containers.extend(
                    [(c, deepcopy(_content(c), shared)) for c in containers]
                )
                originals.copies[key] = deepcopy(value, shared)
                originals.digests[key] = _digest(value)
            except Exception:  # It may be an open file, a lock or an iterator, for example.
                originals.not_copied.add(key)
        return originals

    def restore(self) -> None:
        """Make the attributes what they were when the method was built."""
        for key in dict(self._current()).keys() - self._first.keys() - self._not_copied:
            name, _, attribute = key.rpartition(".")
            delattr(self._modules[name], attribute)
        shared = self._shared()
        for container, content in self._containers:
            _refill(container, deepcopy(content, shared))
        self._set(deepcopy(self._first, shared))

    def changed(self) -> Changes | None:
        """Return those that differ from their first values, or None if one cannot be saved."""
        changes = Changes({}, {})
        for key, value in self._current():
            if type(value) in _PLAIN_VALUES:
                changes.values[key] = value
            elif type(value) is Tensor:
                changes.tensors[key] = value.detach()
                changes.values[key] = {"device": value.device.type}
            elif key not in self._not_copied and (_digest(value) or b"") != self._digests.get(key):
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
        method, containers = self._method, [container for container, _ in self._containers]
        parts = (*method.modules(), *method.parameters(), *method.buffers(), *containers)
        return {id(part): part for part in parts}


def _containers_in(value: Any, shared: dict[int, Any]) -> Iterator[Any]:
    """Yield the containers in a value that are not yet in `shared`, and add them to it."""
    if isinstance(value, tuple):
        for item in value:
            yield from _containers_in(item, shared)
    elif id(value) not in shared and (content := _content(value)) is not None:
        shared[id(value)] = value
        yield value
        items = content.values() if isinstance(content, dict) else content
        yield from _containers_in(tuple(items), shared)


def _content(value: Any) -> dict[Any, Any] | list[Any] | None:
    """Return what a container holds, or None if the value has its own way of being copied."""
    kind = type(value)
    if kind.__module__ in ("builtins", "collections"):
        if isinstance(value, list | set | deque):
            return list(value)
        return dict(value) if isinstance(value, dict) else None
    ways = ("__deepcopy__", "__reduce__", "__reduce_ex__", "__getstate__", "__new__")
    is_plain = all(getattr(kind, way, None) is getattr(object, way, None) for way in ways)
    has_fields = hasattr(value, "__dict__") and _is_the_users(kind)
    return dict(vars(value)) if is_plain and has_fields else None


def _refill(container: Any, content: Any) -> None:
    if not isinstance(container, list | set | deque | dict):
        container = vars(container)
    container.clear()
    if isinstance(container, list | deque):
        container.extend(content)
    else:
        container.update(content)


class _Hasher(pickle.Pickler):
    def persistent_id(self, obj: Any) -> Any:
        if isinstance(obj, nn.Module | nn.Parameter | type | FunctionType):
            return id(obj)
        if isinstance(obj, Tensor):
            return obj.detach().cpu().reshape(-1).view(torch.uint8).numpy().tobytes()
        return None


def _digest(value: Any) -> bytes | None:
    """Hash a value's content. The pickle is only hashed, and is never stored or loaded."""
    hasher = _Hasher(file := io.BytesIO())
    hasher.fast = True  # Equal values then give equal bytes, whichever objects they share.
    try:
        hasher.dump(value)
    except Exception:  # Nothing then shows that it has stayed the same.
        return None
    return hashlib.sha256(file.getvalue()).digest()


def _is_shipped(kind: type) -> bool:
    return kind.__module__.startswith("cuplot_plugin.")


def _is_the_users(kind: type) -> bool:
    """Return whether the user wrote the class, or one that it derives from."""
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    return bool(packages - {"builtins", "abc", "typing", "cuplot_plugin", "torch", "torchvision"})
