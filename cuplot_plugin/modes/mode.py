"""The one interface of a mode. A new mode is a file here, and a line in `table.py`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from cuplot_plugin.curriculum.batch import FiniteBatch
from cuplot_plugin.parts.batch_record import Status
from cuplot_plugin.parts.state import Growing

Predictor = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Inner:
    """The method, as a mode sees it."""

    networks: nn.Module  # its model, and any copies of that
    predict: Predictor  # with no learning
    learn: Callable[[Tensor, Tensor | None], Tensor]  # from images and their difficulty, to logits
    learns: bool  # whether that does more than predict
    laid_out: Callable[[Tensor], Tensor]  # in the memory layout that the batch has
    status: Status  # whose `latest` is this batch's record


class Mode(Growing):
    """It decides which samples the method predicts together, and which it learns."""

    Options: ClassVar[Any]
    key: ClassVar[str]  # turns it on, at any value but its default
    excludes: ClassVar[tuple[str, ...]] = ()  # keys that must be unset
    stored_as: ClassVar[str]  # the prefix of its state
    is_always_stored: ClassVar[bool] = False  # even if it is off
    outlasts_resets: ClassVar[bool] = False  # the episodic and the periodic ones
    pools_samples: ClassVar[bool] = False  # so that a tiny batch has sound statistics

    def __init__(self, options: Any, device: torch.device) -> None:
        super().__init__()
        self.options = options

    @classmethod
    def is_on(cls, options: Any) -> bool:
        name, spec = cls.Options.declared()[cls.key]
        return bool(getattr(options, name) != spec.default)

    def forward(self, method: Inner, batch: FiniteBatch) -> Tensor:
        """The logits of the batch's finite samples, of which there is at least one."""
        raise NotImplementedError

    def predict(self, predict: Predictor, images: Tensor) -> Tensor:
        """With no learning, and no change of its own state. It is called `at_rest`."""
        return predict(images)

    def at_rest(self, networks: nn.Module) -> AbstractContextManager[None]:
        """Inside, they normalise as for a prediction that changes nothing."""
        return nullcontext()

    def round_export(self, network: nn.Module) -> nn.Module:
        return network
