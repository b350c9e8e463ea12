"""The memory bank of T3A, TSD and CUPLOT."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.head import Head
from cuplot_plugin.base.modules import at_least_float32
from cuplot_plugin.base.options import option
from cuplot_plugin.blocks.losses import entropy
from cuplot_plugin.blocks.state import LazyModule

BANK_SIZES = [1, 5, 20, 50, 100]  # These are what tuning tries.
_EMPTY = 1e9  # The entropy of an empty slot is above any real one, and finite.
_MAX_DENSE_VALUES = 2**16  # The state of a larger bank has only the (m, r) features in use.
_SEED_CHUNK = 1024  # Seeding more rows at once would take memory in the square of the classes.


def bank_size_option(default: int = 100, **details: Any) -> int:
    """Declare the option BANK_SIZE of a method's node."""
    return option(default, "M: the entries that the bank keeps for each class.", least=1, **details)


class MemoryBank(LazyModule):
    """Keeps, for each class, the features of the most confident predictions so far.

    Its slots are fixed, so memory stays flat, and an update needs no loop over samples or classes.

    Args:
        capacity: The number of features that are kept for each class.
        device: The model's device.

    Example:
        >>> bank = MemoryBank(capacity=100, device=features.device)
        >>> bank.add(features, logits)
        >>> scores = features @ bank.prototypes().T
    """

    features: (
        Tensor  # (c, capacity + 1, r), zero where empty. The last slot takes what is rejected.
    )
    entropies: Tensor  # (c, capacity + 1)

    def __init__(self, capacity: int, device: torch.device) -> None:
        super().__init__()
        self.capacity = capacity
        self._undo_log: list[tuple[Tensor, ...]] | None = None
        self.register_buffer("features", torch.empty(0, device=device))
        self.register_buffer("entropies", torch.empty(0, device=device))

    @property
    def is_new(self) -> bool:
        """Whether the bank has yet to be given a batch, which tells it its shape."""
        return not len(self.features)

    @torch.no_grad()
    def seed(
        self,
        head: Head,
        features: Tensor,
        logits: Tensor,
        normalise: Callable[[Tensor], Tensor] = lambda rows: rows,
    ) -> None:
        """Start a new bank with each row of the classifier as a feature, as T3A does.

        `features` and `logits` only give the shapes. If the model masks or reshapes the
        classifier's outputs, the bank starts empty. A bank that is not new is left alone.
        """
        if not self.is_new:
            return
        self.add(features[:0], logits[:0])
        rows, bias = head.rows()
        if rows.shape == (logits.shape[1], features.shape[1]):
            with torch.autocast(rows.device.type, enabled=False):
                for chunk in rows.split(_SEED_CHUNK):
                    self.add(normalise(chunk), chunk @ rows.T + bias)

    @torch.no_grad()
    def add(self, features: Tensor, logits: Tensor) -> None:
        """File (m, r) features under their predicted classes, and evict those of most entropy."""
        features, logits = at_least_float32(features), at_least_float32(logits)
        if self.is_new:
            shape = logits.shape[1], self.slots_per_class(logits.shape[1]) + 1
            self.entropies = features.new_full(shape, _EMPTY)
            self.features = features.new_zeros((*shape, features.shape[1]))
        capacity = self.entropies.shape[1] - 1
        is_finite = features.isfinite().all(1) & logits.isfinite().all(1)
        entropies, order = entropy(logits).where(is_finite, _EMPTY).sort(stable=True)
        entropies = entropies.to(self.entropies.dtype)
        classes = logits.argmax(1)[order]
        # A class's j-th best new sample competes with its j-th worst entry. That is a top-M merge.
        rank = (classes[:, None] == classes).tril(-1).sum(1)
        worst_first = self.entropies[:, :-1].argsort(dim=1, descending=True, stable=True)
        slots = worst_first[classes, rank.clamp(max=capacity - 1)]
        wins = (rank < capacity) & (entropies < self.entropies[classes, slots])
        slots = slots.where(wins, capacity)
        if self._undo_log is not None:
            self._undo_log.append((self.features, classes, slots, self.features[classes, slots]))
        self.features[classes, slots] = features[order].where(wins[:, None], 0)
        self.entropies[classes, slots] = entropies.where(wins, _EMPTY)

    def prototypes(self) -> Tensor:
        """Return each class's mean feature (Eq. 10), as (c, r). A class without entries has 0."""
        if self.is_new:
            raise InputError("A new bank has no shape yet. Call add first, even with no rows.")
        counts = (self.entropies < _EMPTY).sum(1, keepdim=True)
        return self.features.sum(1) / counts.clamp(min=1)

    def entries(self, limit: int | None = None) -> tuple[Tensor, Tensor]:
        """Return the (m, r) features and their (m,) classes, with the most confident first."""
        entropies, slots = self.entropies.flatten().sort(stable=True)
        slots = slots[entropies < _EMPTY][:limit]
        return self.features.flatten(0, 1)[slots], slots // self.entropies.shape[1]

    def slots_per_class(self, classes: int) -> int:
        return self.capacity

    @contextmanager
    def restore_features_on_failure(self) -> Iterator[None]:
        """Undo the block's writes if it raises. A copy of all the features can take a gigabyte."""
        undo_log: list[tuple[Tensor, ...]] = []
        self._undo_log = undo_log
        try:
            yield
        except BaseException:
            for features, classes, slots, earlier in reversed(undo_log):
                features[classes, slots] = earlier
            raise
        finally:
            self._undo_log = None

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if not keep_vars and self.features.numel() > _MAX_DENSE_VALUES:
            destination[prefix + "features"] = self.features[self.entropies < _EMPTY]

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        entropies = state_dict.get(prefix + "entropies", torch.empty(0))
        if len(entropies) and entropies.shape[1] != self.slots_per_class(len(entropies)) + 1:
            raise RuntimeError(f"Its bank keeps {entropies.shape[1] - 1} entries a class.")
        features = state_dict.get(prefix + "features", torch.empty(0))
        if features.dim() == 2:  # Only the features in use were saved.
            dense = features.new_zeros(*entropies.shape, features.shape[1])
            dense[entropies < _EMPTY] = features
            state_dict = state_dict | {prefix + "features": dense}
        super()._load_from_state_dict(state_dict, prefix, *rest)
