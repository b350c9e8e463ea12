"""Reading a pickle of plain containers and numeric arrays, without running its code.

Even NumPy's own constructors are unsafe, since with an object dtype they take bytes for pointers.
So the pickle gets stand-ins that only collect an array's shape, type and bytes.
"""

import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuplot_plugin.base.errors import InputError, first_line


class _DtypeStub:
    def __init__(self, code: str, *_: object) -> None:
        self.code, self.byte_order = code, "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.byte_order = state[1]


class _ArrayStub:
    def __init__(self, *parts: Any) -> None:
        self.parts = parts  # Protocol 5 passes them here, and earlier ones to `__setstate__`.

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, kind, fortran, data = state
        self.parts = (data, kind, shape, "F" if fortran else "C")


def _array(data: bytes | str, kind: _DtypeStub, shape: Any, order: Any) -> NDArray[Any]:
    if not re.fullmatch(r"[biuf]\d", kind.code):
        raise pickle.UnpicklingError(f"it holds an array of type {kind.code}")
    raw = data.encode("latin1") if isinstance(data, str) else data  # Python 2 stored bytes as str.
    return np.frombuffer(raw, kind.byte_order + kind.code).reshape(shape, order=order)


_STAND_INS: dict[str, Any] = {
    "ndarray": _ArrayStub,
    "_reconstruct": _ArrayStub,
    "_frombuffer": _ArrayStub,
    "dtype": _DtypeStub,
    "scalar": lambda kind, data: _array(data, kind, (), "C").item(),
    "encode": lambda text, _: text.encode("latin1"),  # Protocol 2 stores bytes this way.
    "dict": dict,
    "defaultdict": lambda _: {},
    "Mode": int,  # This is Wild-Time's enumeration of splits.
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _STAND_INS:
            raise pickle.UnpicklingError(f"it calls {module}.{name}")
        return _STAND_INS[name]


def read_pickle(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return _build_arrays(_Unpickler(file, encoding="latin1").load())
    except Exception as error:  # Damaged bytes can make an unpickler raise anything.
        raise InputError(
            f"{path} is cut short, or holds more than plain arrays ({first_line(error)}). None of "
            "it was run. Get the published file again."
        ) from error


def _build_arrays(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _build_arrays(inner) for key, inner in value.items()}
    return _array(*value.parts) if isinstance(value, _ArrayStub) else value
