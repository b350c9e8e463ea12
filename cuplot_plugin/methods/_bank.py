"""The memory bank of T3A and TSD: for each class, the features of lowest entropy seen so far."""

import torch
from torch import Tensor

from cuplot_plugin._losses import entropy
from cuplot_plugin.methods._state import GrowingBuffers

_VACANT = 1e9  # the entropy of an empty slot: above any real one, and finite


class MemoryBank(GrowingBuffers):
    """Fixed slots, so that memory is flat and an update needs no loop over samples or classes."""

    features: Tensor  # (c, capacity + 1, r), zero where vacant; the last slot takes the rejected
    entropies: Tensor  # (c, capacity + 1)

    def __init__(self, capacity: int, device: torch.device) -> None:
        super().__init__()
        self.capacity = capacity
        self.register_buffer("features", torch.empty(0, device=device))
        self.register_buffer("entropies", torch.empty(0, device=device))

    @property
    def is_new(self) -> bool:
        return not len(self.features)

    def add(self, features: Tensor, logits: Tensor) -> None:
        """File (m, r) normalised features under their logits' classes, and evict the least sure."""
        if self.is_new:
            self.entropies = features.new_full((logits.shape[1], self.capacity + 1), _VACANT)
            self.features = features.new_zeros((*self.entropies.shape, features.shape[1]))
        usable = features.isfinite().all(1) & logits.isfinite().all(1)
        entropies, by_entropy = entropy(logits).where(usable, _VACANT).sort(stable=True)
        entropies = entropies.to(self.entropies.dtype)
        classes = logits.argmax(1)[by_entropy]
        # A class's j-th best newcomer challenges its j-th worst entry. That is a top-M merge.
        rank = (classes[:, None] == classes).tril(-1).sum(1)
        worst_first = self.entropies[:, :-1].argsort(dim=1, descending=True, stable=True)
        slots = worst_first[classes, rank.clamp(max=self.capacity - 1)]
        wins = (rank < self.capacity) & (entropies < self.entropies[classes, slots])
        slots = slots.where(wins, self.capacity)
        self.features[classes, slots] = features[by_entropy].where(wins[:, None], 0)
        self.entropies[classes, slots] = entropies.where(wins, _VACANT)

    def prototypes(self) -> Tensor:
        """Eq. 10: each class's mean feature, (c, r). Zero for a class without entries."""
        counts = (self.entropies < _VACANT).sum(1, keepdim=True)
        return self.features.sum(1) / counts.clamp(min=1)

    def _load_from_state_dict(
        self, state_dict: dict[str, Tensor], prefix: str, *rest: list[str]
    ) -> None:
        saved = state_dict.get(prefix + "entropies", torch.empty(0))
        if len(saved) and saved.shape[1] != self.capacity + 1:
            raise RuntimeError(f"Its bank keeps {saved.shape[1] - 1} entries a class.")
        super()._load_from_state_dict(state_dict, prefix, *rest)
