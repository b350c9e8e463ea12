"""The interface of a stream mode. The base class passes each batch straight to the method."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from cuplot_plugin.base.status import BatchResult
from cuplot_plugin.curriculum.batch import FiniteBatch

Predictor = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class MethodCalls:
    """What a mode can ask of the method that it goes round."""

    networks: nn.Module  # This holds the model, and any copies of it such as a teacher.
    adapt: Callable[[Tensor, Tensor | None], BatchResult]  # It takes images and their difficulty.
    predict: Predictor  # It does not learn.
    to_memory_format: Callable[[Tensor], Tensor]
    learns: bool
    predicts_after: bool


class Mode(nn.Module):
    Options: ClassVar[Any]
    key: ClassVar[str]  # Any value of this config key but its default turns the mode on.
    excludes: ClassVar[tuple[str, ...]] = ()  # These keys must then be unset.
    survives_resets: ClassVar[bool] = False  # Episodic and periodic resets keep its state.
    pools_samples: ClassVar[bool] = False  # It gives tiny batches sound statistics.

    def __init__(self, options: Any) -> None:
        super().__init__()
        self.options = options

    def forward(self, method: MethodCalls, batch: FiniteBatch) -> BatchResult:
        """Adapt to the batch's finite samples, of which there is at least one."""
        return method.adapt(batch.images, batch.difficulty)

    def predict(self, predict: Predictor, images: Tensor) -> Tensor:
        """Return logits without changing any state. This runs inside `frozen`."""
        return predict(images)

    def frozen(self, networks: nn.Module) -> AbstractContextManager[None]:
        """Return a block in which the networks normalise as they do for `predict`."""
        return nullcontext()

    def wrap_export(self, network: nn.Module) -> nn.Module:
        """Return a network that predicts as the mode does."""
        return network
