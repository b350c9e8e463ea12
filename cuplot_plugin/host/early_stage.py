"""Showing a host method only a stage's admitted samples, and undoing its side effects after."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from cuplot_plugin.base.modules import buffers_preserved
from cuplot_plugin.curriculum.stage import Stage

_SHARED_TYPES = (nn.Module, nn.Parameter, torch.optim.Optimizer, DataLoader, Dataset, Iterator)
# The host's copies for reset never change, and its loss scale goes with the optimiser's steps.
_NOT_COPIED = {"cfg", "scaler", "model_states", "optimizer_state", "_stages", *vars(nn.Module())}


class AdmittedRows:
    """Gives a method `views`, which hold the admitted samples only, in place of its batch.

    A network that is called with one of those very tensors runs on the whole batch, so that
    BatchNorm has its usual statistics, and returns the admitted rows.
    """

    def __init__(self, stage: Stage, whole: list[Tensor], model: nn.Module) -> None:
        self._stage, self._model = stage, model
        self.views = [view[stage.admitted] for view in whole]
        self._whole = {id(part): view for part, view in zip(self.views, whole, strict=True)}
        self.reached_model = False

    @contextmanager
    def intercepting(self, method: nn.Module) -> Iterator[None]:
        """Intercept the calls to each of the method's networks inside the block."""
        with ExitStack() as undo:
            for network in method.children():
                if next(network.parameters(), None) is not None:
                    forward = partial(self._forward, network, network.forward)
                    undo.enter_context(patch.object(network, "forward", forward))
            yield

    def _forward(self, network: nn.Module, forward: Any, *args: Any, **kwargs: Any) -> Any:
        if not args or id(args[0]) not in self._whole:
            return forward(*args, **kwargs)
        whole = self._whole[id(args[0])]
        if network is self._model and not self.reached_model:
            self.reached_model = True
            if whole is self._stage.images and len(args) == 1 and not kwargs:
                return self._stage.logits[self._stage.admitted]  # Reuse the scoring pass.
        return self._admitted_rows(forward(whole, *args[1:], **kwargs))

    def _admitted_rows(self, output: Any) -> Any:
        if isinstance(output, tuple):
            return tuple(map(self._admitted_rows, output))
        by_sample = isinstance(output, Tensor) and output.shape[:1] == self._stage.images.shape[:1]
        return output[self._stage.admitted] if by_sample else output


@contextmanager
def side_effects_undone(method: Any) -> Iterator[None]:
    """Let only the optimiser and its parameters change, and no counter, average or teacher."""
    optimised = {p for group in method.optimizer.param_groups for p in group["params"]}
    others = [(p, p.detach().clone()) for p in method.parameters() if p not in optimised]
    values = [*method.modules(), *method.parameters(), *optimised, *vars(method).values()]
    memo = {id(value): value for value in values if isinstance(value, _SHARED_TYPES)}
    copies = {}
    for name in vars(method).keys() - _NOT_COPIED:
        with suppress(TypeError, RuntimeError):  # A file, a lock or a tensor in a graph is shared.
            copies[name] = copy.deepcopy(vars(method)[name], memo)
    try:
        with patch.dict(vars(method), copies), buffers_preserved(method):
            yield
    finally:
        for parameter, value in others:
            parameter.data.copy_(value)
