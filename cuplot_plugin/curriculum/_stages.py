"""The curriculum for a training loop of the user's own."""

from collections.abc import Iterator
from typing import Any, cast

import torch
from torch import Tensor, nn

from cuplot_plugin._head import find_head
from cuplot_plugin._losses import own_cross_entropy
from cuplot_plugin._modules import unwrapped
from cuplot_plugin._options import fill
from cuplot_plugin.curriculum._batch import Difficulty, FiniteBatch
from cuplot_plugin.curriculum._loop import Learner, needs_head, stage_loop
from cuplot_plugin.curriculum._options import Curriculum
from cuplot_plugin.gradients._distance import LossFunction, checked_losses
from cuplot_plugin.gradients.backends._choice import Backend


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
    curriculum = cast(Curriculum, fill([Curriculum], {"stages": count} | options)[Curriculum])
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
