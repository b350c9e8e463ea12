"""Reading a pickle of plain containers and numeric arrays, with no code of its choosing.

Even NumPy's own constructors stay out of its reach: given an object dtype, they take bytes for
pointers. It gets stand-ins that only collect an array's shape, type and bytes.
"""

import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuplot_plugin.base.errors import InputError, first_line


class _Type:
    def __init__(self, code: str, *_: object) -> None:
        self.code, self.byte_order = code, "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.byte_order = state[1]


class _Array:
    def __init__(self, *_: object) -> None:
        self.parts: tuple[Any, ...] = ()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, kind, fortran, data = state
        self.parts = (data, kind, shape, "F" if fortran else "C")


def _array(data: bytes | str, kind: _Type, shape: tuple[int, ...], order: Any) -> NDArray[Any]:
    if not re.fullmatch(r"[biuf]\d", kind.code):
        raise pickle.UnpicklingError(f"it holds an array of type {kind.code}")
    raw = data.encode("latin1") if isinstance(data, str) else data  # Python 2's bytes
    return np.frombuffer(raw, kind.byte_order + kind.code).reshape(shape, order=order)


def _buffer(*parts: Any) -> _Array:
    array = _Array()
    array.parts = parts
    return array


_STAND_INS: dict[str, Any] = {
    "ndarray": _Array,
    "_reconstruct": _Array,
    "_frombuffer": _buffer,
    "dtype": _Type,
    "scalar": lambda kind, data: _array(data, kind, (), "C").item(),
    "encode": lambda text, _: text.encode("latin1"),  # bytes, in protocol 2
    "dict": dict,
    "defaultdict": lambda _: {},
    "Mode": int,  # Wild-Time's enumeration of splits
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _STAND_INS:
            raise pickle.UnpicklingError(f"it calls {module}.{name}")
        return _STAND_INS[name]


def read_pickle(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return _built(_Unpickler(file, encoding="latin1").load())
    except Exception as error:  # damaged bytes can raise anything in an unpickler
        raise InputError(
            f"{path} is cut short, or holds more than plain arrays ({first_line(error)}). None of "
            "it was run. Get the published file again."
        ) from error


def _built(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _built(inner) for key, inner in value.items()}
    return _array(*value.parts) if isinstance(value, _Array) else value
