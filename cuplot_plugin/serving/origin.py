"""The entry of a saved state that names its method, and the weights that the method began with."""

import json
from typing import NamedTuple, Self

import torch
from torch import Tensor

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.registry import METHODS

ORIGIN_KEY = "adapted_from"


class Origin(NamedTuple):
    method: str
    weights: str  # This is their SHA-256.

    @classmethod
    def of(cls, method: type, weights_sha256: str) -> Self:
        return cls(METHODS.name_of_class(method), weights_sha256)

    @classmethod
    def from_tensor(cls, tensor: Tensor) -> Self:
        try:
            fields = json.loads(bytes(tensor.tolist()))
            return cls(fields["method"], fields["weights"])
        except (TypeError, ValueError, KeyError) as error:
            raise InputError(f"The state's {ORIGIN_KEY} is damaged. Load another.") from error

    def to_tensor(self) -> Tensor:
        """Return it as the bytes of JSON, since a state holds only tensors."""
        return torch.tensor(list(json.dumps(self._asdict()).encode()), dtype=torch.uint8)

    def difference(self, saved: Self) -> str | None:
        """Return how a saved state's origin differs, as a phrase that follows "The state"."""
        if saved.method != self.method:
            return f"was saved by {saved.method}, and this is {self.method}"
        if saved.weights != self.weights:
            return "was adapted from other weights"
        return None
