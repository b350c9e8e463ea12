"""Reading checkpoints from before torch 1.6, without running code.

torch 2.16 reads this format only with `weights_only=False`, which lets a file run code. Many
published checkpoints still have it. Such a file holds, in order:

1. Three small pickles: a magic number, a protocol version and facts about the machine.
2. A pickle of the content, in which each tensor refers to its storage by a key.
3. A pickle of the list of those keys.
4. For each key, an element count of 8 bytes and then the little-endian elements.
"""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor

_MAGIC_NUMBER = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)[2:]
_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


def is_legacy_checkpoint(path: Path) -> bool:
    """Return whether the file starts with the magic number of the format."""
    with path.open("rb") as file:
        return _MAGIC_NUMBER in file.read(32)


def load_legacy_checkpoint(path: Path) -> object:
    """Return the file's content, with a placeholder for each object that is not plain data.

    Raises:
        EOFError: The file ends before its tensors do.
    """
    with path.open("rb") as file:
        storages: dict[str, Tensor] = {}
        try:
            pickles = [_Unpickler(file, storages, path.stat().st_size).load() for _ in range(5)]
        except pickle.UnpicklingError as error:
            if file.read(1):
                raise
            raise EOFError("the file ends inside a pickle") from error
        content, keys = pickles[3:]
        if set(keys) != storages.keys():
            raise ValueError("some tensors have no data")
        for key in keys:
            file.read(8)
            buffer = storages[key].view(torch.uint8).numpy()
            if file.readinto(buffer.data) < buffer.size:
                raise EOFError("the file ends inside a tensor")
    return content


class _Placeholder(dict[Any, Any]):
    """A stand-in for any class or function that a pickle names. It ignores its arguments."""

    def __init__(self, *_: object, **__: object) -> None:
        pass

    __setstate__ = extend = __init__
    __hash__ = object.__hash__  # type: ignore[assignment]


class _Unpickler(pickle.Unpickler):
    """An unpickler that imports nothing. Its tensors are views of storages that start empty."""

    def __init__(self, file: BinaryIO, storages: dict[str, Tensor], file_size: int) -> None:
        super().__init__(file, encoding="latin1")  # This decodes any string of Python 2.
        self._storages, self._bytes_left = storages, file_size

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module in ("torch", "torch.cuda") and name in _DTYPES:
            return _DTYPES[name]
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda data, offset, size, stride, *_: data[offset:].as_strided(size, stride)
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        return _Placeholder

    def persistent_load(self, reference: Any) -> Any:
        if reference[0] == "module":  # The file holds a whole model, with its class's source.
            return _Placeholder
        _, dtype, key, _, count, view = reference
        if key not in self._storages:
            self._bytes_left -= count * dtype.itemsize
            if self._bytes_left < 0:
                raise EOFError("the file is smaller than its tensors")
            self._storages[key] = torch.empty(count, dtype=dtype)
        offset = view[1] if view else 0  # Before torch 1.0, a storage could be part of another.
        return self._storages[key][offset:]
