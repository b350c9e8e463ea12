"""A stage: what a method's loss is computed from."""

from collections.abc import Callable
from functools import cached_property

from torch import Tensor


class Stage:
    """One stage of a batch of n samples. Without a curriculum, a single stage admits them all.

    Args:
        images: The whole batch.
        logits: The (n, c) logits of the whole batch. They are fresh, and have their graph.
        features: The (n, r) input of the classifier layer, or a function that computes it.
        admitted: The indices of the samples to learn now, in ascending order.
        new: Those of them that no earlier stage admitted. Add only these to a memory bank.
        ranking: The samples that were waiting, from first to last, if the stage scored them.

    Example:
        >>> def loss_calculation(self, stage: Stage):
        ...     return blocks.entropy(stage.logits[stage.admitted]).mean()
    """

    def __init__(
        self,
        images: Tensor,
        logits: Tensor,
        features: Tensor | Callable[[], Tensor],
        admitted: Tensor,
        new: Tensor,
        ranking: Tensor | None = None,
    ) -> None:
        self.images, self.logits, self._features = images, logits, features
        self.admitted, self.new, self.ranking = admitted, new, ranking

    @cached_property
    def features(self) -> Tensor:
        """The features, with their graph. They cost a pass unless `head_for` has been called."""
        return self._features if isinstance(self._features, Tensor) else self._features()

    def repeated(self) -> "Stage":
        """Return the stage as it is from the second of OPTIM.STEPS on, when no sample is new."""
        features = vars(self).get("features", self._features)
        return Stage(self.images, self.logits, features, self.admitted, self.new[:0], self.ranking)
