"""The curriculum for a training loop of the user's own."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin.base.find_head import find_head
from cuplot_plugin.base.modules import unwrapped
from cuplot_plugin.base.options import build_options, by_key
from cuplot_plugin.blocks.losses import hard_cross_entropy
from cuplot_plugin.curriculum.batch import Difficulty, FiniteBatch
from cuplot_plugin.curriculum.loop import Learner, needs_head, stage_loop
from cuplot_plugin.curriculum.options import Curriculum
from cuplot_plugin.gradients.backends.choice import Backend
from cuplot_plugin.gradients.distance import LossFunction, checked_losses


def stages(
    model: nn.Module,
    images: Tensor,
    count: int = 0,
    *,
    loss_fn: LossFunction | None = None,
    difficulty: Difficulty | None = None,
    generator: torch.Generator | None = None,
    **options: Any,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield `(logits, admitted)` for each stage. Take your step before you ask for the next.

    `logits` are the whole batch's, fresh for this stage and with their graph. `admitted` is an (n,)
    mask of the samples to learn now. A sample that is not finite is never admitted, and gets NaN.

    Args:
        model: The classifier. Its modes, and what requires grad, are yours to set.
        images: The batch of n samples.
        count: The number of stages, or 0 to choose it from the batch size.
        loss_fn: Maps logits to the (n,) losses that are scored. The default is cross-entropy
            against the predicted class.
        difficulty: A value for each sample: lower is easier, and NaN is unknown.
        generator: A CPU generator, for a random order.
        **options: The CURRICULUM keys in lower case, such as `criterion`.

    Example:
        >>> for logits, admitted in stages(model, images, count=2):
        ...     blocks.entropy(logits[admitted]).mean().backward()
    """
    curriculum = build_options(Curriculum, by_key([Curriculum], {"stages": count} | options))
    model, batch = unwrapped(model), FiniteBatch(images, difficulty)
    if not len(batch.images):
        return iter(())
    head = find_head(model, batch.images) if needs_head(curriculum) else None

    def scored_losses(logits: Tensor) -> Tensor:
        if loss_fn is None:
            return hard_cross_entropy(logits)
        return batch.select(checked_losses(loss_fn, batch.expand(logits, 0), len(images)))

    def with_mask(logits: Tensor, admitted: Tensor) -> tuple[Tensor, Tensor]:
        mask = torch.zeros_like(logits[:, 0], dtype=torch.bool).index_fill(0, admitted, True)
        return batch.expand(logits), batch.expand(mask, False)

    learner = Learner(
        model, list(model.parameters()), scored_losses, head, generator, Backend(curriculum.backend)
    )
    loop = stage_loop(learner, batch.images, curriculum, batch.difficulty)
    return (with_mask(stage.logits, stage.admitted) for stage in loop)
