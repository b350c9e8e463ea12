"""The entry of a state that says which method it is of, and which weights that started from."""

import json
from typing import NamedTuple, Self

import torch
from torch import Tensor

from cuplot_plugin.base.errors import InputError

KEY = "adapted_from"


class Origin(NamedTuple):
    method: str
    weights: str  # their SHA-256

    @classmethod
    def read(cls, entry: Tensor) -> Self:
        try:
            return cls(*map(json.loads(bytes(entry.tolist())).__getitem__, cls._fields))
        except (TypeError, ValueError, KeyError) as error:
            raise InputError(f"The state's {KEY} is damaged. Load another state.") from error

    def entry(self) -> Tensor:
        return torch.tensor(list(json.dumps(self._asdict()).encode()), dtype=torch.uint8)

    def difference(self, saved: Self) -> str | None:
        if saved.method != self.method:
            return f"was saved by {saved.method}, and this is {self.method}"
        return "was adapted from other weights" if saved.weights != self.weights else None
