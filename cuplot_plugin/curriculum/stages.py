"""The curriculum for a training loop of the user's own."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin.base.find_head import find_head
from cuplot_plugin.base.losses import own_cross_entropy
from cuplot_plugin.base.modules import unwrapped
from cuplot_plugin.base.options import by_key, filled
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
    """Yield `(logits, admitted)` for each of `count` stages; 0 picks it from the batch size.

    `logits` are the whole batch's, fresh for this stage and with their graph. `admitted` is an
    (n,) mask of the samples to learn now. Take your step before you ask for the next stage.

    `loss_fn` maps logits to the (n,) losses that are scored; by default, cross-entropy against the
    predicted class. `difficulty` has a value per sample, NaN where unknown. `generator` (on the
    CPU) serves the random order. `options` are the CURRICULUM keys in lower case.

    A sample with a NaN or an infinity is never admitted, and its logits are NaN.
    """
    curriculum = filled(Curriculum, by_key([Curriculum], {"stages": count} | options))
    model, batch = unwrapped(model), FiniteBatch(images, difficulty)
    if not len(batch.images):
        return iter(())
    head = find_head(model, batch.images) if needs_head(curriculum) else None

    def scored(logits: Tensor) -> Tensor:
        if loss_fn is None:
            return own_cross_entropy(logits)
        return batch.select(checked_losses(loss_fn, batch.expand(logits, 0), len(images)))

    def with_mask(logits: Tensor, admitted: Tensor) -> tuple[Tensor, Tensor]:
        mask = torch.zeros_like(logits[:, 0], dtype=torch.bool).index_fill(0, admitted, True)
        return batch.expand(logits), batch.expand(mask, False)

    learner = Learner(
        model, list(model.parameters()), scored, head, generator, Backend(curriculum.backend)
    )
    loop = stage_loop(learner, batch.images, curriculum, batch.difficulty)
    return (with_mask(stage.logits, stage.admitted) for stage in loop)
