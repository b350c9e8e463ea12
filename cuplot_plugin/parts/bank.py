"""The memory bank of T3A and TSD: for each class, the features of lowest entropy seen so far."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from cuplot_plugin.base.head import Head
from cuplot_plugin.base.losses import entropy
from cuplot_plugin.base.modules import at_least_float32
from cuplot_plugin.base.options import option
from cuplot_plugin.parts.state import Growing

_VACANT = 1e9  # the entropy of an empty slot: above any real one, and finite
_STORED_WHOLE = 2**16  # values. The state of a larger bank has only the (m, r) features in use.
_SEEDED_AT_ONCE = 1024  # rows, or memory would grow with the square of the classes
BANK_SIZES = [1, 5, 20, 50, 100]  # to tune over


def bank_size(default: int = 100, **details: Any) -> int:
    """The option BANK_SIZE of a method's node."""
    return option(default, "M: the entries that the bank keeps for each class.", least=1, **details)


class MemoryBank(Growing):
    """Fixed slots, so that memory is flat and an update needs no loop over samples or classes."""

    features: Tensor  # (c, capacity + 1, r), zero where vacant; the last slot takes the rejected
    entropies: Tensor  # (c, capacity + 1)

    def __init__(self, capacity: int, device: torch.device) -> None:
        super().__init__()
        self.capacity = capacity
        self._journal: list[tuple[Tensor, ...]] | None = None
        self.register_buffer("features", torch.empty(0, device=device))
        self.register_buffer("entropies", torch.empty(0, device=device))

    @property
    def is_new(self) -> bool:
        return not len(self.features)

    @torch.no_grad()
    def seed(
        self, head: Head, features: Tensor, logits: Tensor, normalise: Callable[[Tensor], Tensor]
    ) -> None:
        """A new bank takes each row of the head as a feature, if the logits are the head's own."""
        if not self.is_new:
            return
        self.add(features[:0], logits[:0])
        rows, bias = head.rows()
        if rows.shape == (logits.shape[1], features.shape[1]):
            with torch.autocast(rows.device.type, enabled=False):
                for some in rows.split(_SEEDED_AT_ONCE):
                    self.add(normalise(some), some @ rows.T + bias)

    @torch.no_grad()
    def add(self, features: Tensor, logits: Tensor) -> None:
        """File (m, r) features under their logits' classes, and evict the least sure."""
        features, logits = at_least_float32(features), at_least_float32(logits)
        if self.is_new:
            shape = logits.shape[1], self.slots(logits.shape[1]) + 1
            self.entropies = features.new_full(shape, _VACANT)
            self.features = features.new_zeros((*shape, features.shape[1]))
        capacity = self.entropies.shape[1] - 1
        usable = features.isfinite().all(1) & logits.isfinite().all(1)
        entropies, by_entropy = entropy(logits).where(usable, _VACANT).sort(stable=True)
        entropies = entropies.to(self.entropies.dtype)
        classes = logits.argmax(1)[by_entropy]
        # A class's j-th best newcomer challenges its j-th worst entry. That is a top-M merge.
        rank = (classes[:, None] == classes).tril(-1).sum(1)
        worst_first = self.entropies[:, :-1].argsort(dim=1, descending=True, stable=True)
        slots = worst_first[classes, rank.clamp(max=capacity - 1)]
        wins = (rank < capacity) & (entropies < self.entropies[classes, slots])
        slots = slots.where(wins, capacity)
        if self._journal is not None:
            self._journal.append((self.features, classes, slots, self.features[classes, slots]))
        self.features[classes, slots] = features[by_entropy].where(wins[:, None], 0)
        self.entropies[classes, slots] = entropies.where(wins, _VACANT)

    @contextmanager
    def features_restored_on_failure(self) -> Iterator[None]:
        """From a note of the slots that are written: a copy of them all can take a gigabyte."""
        journal: list[tuple[Tensor, ...]] = []
        self._journal = journal
        try:
            yield
        except BaseException:
            for features, classes, slots, earlier in reversed(journal):
                features[classes, slots] = earlier
            raise
        finally:
            self._journal = None

    def prototypes(self) -> Tensor:
        """Eq. 10: each class's mean feature, (c, r). Zero for a class without entries."""
        counts = (self.entropies < _VACANT).sum(1, keepdim=True)
        return self.features.sum(1) / counts.clamp(min=1)

    def entries(self, most: int | None = None) -> tuple[Tensor, Tensor]:
        """The (m, r) features and their (m,) classes, the surest first."""
        entropies, slots = self.entropies.flatten().sort(stable=True)
        slots = slots[entropies < _VACANT][:most]
        return self.features.flatten(0, 1)[slots], slots // self.entropies.shape[1]

    def slots(self, classes: int) -> int:
        return self.capacity

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, live: bool) -> None:
        super()._save_to_state_dict(destination, prefix, live)
        if not live and self.features.numel() > _STORED_WHOLE:
            destination[prefix + "features"] = self.features[self.entropies < _VACANT]

    def _load_from_state_dict(
        self, state_dict: dict[str, Tensor], prefix: str, *rest: list[str]
    ) -> None:
        saved = state_dict.get(prefix + "entropies", torch.empty(0))
        if len(saved) and saved.shape[1] != self.slots(len(saved)) + 1:
            raise RuntimeError(f"Its bank keeps {saved.shape[1] - 1} entries a class.")
        used = state_dict.get(prefix + "features", torch.empty(0))
        if used.dim() == 2:
            whole = used.new_zeros(*saved.shape, used.shape[1])
            whole[saved < _VACANT] = used
            state_dict = state_dict | {prefix + "features": whole}
        super()._load_from_state_dict(state_dict, prefix, *rest)
