"""Taking back what an early stage did to a host method's own state."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

from cuplot_plugin.base.modules import buffers_preserved

_SHARED = (nn.Module, nn.Parameter, torch.optim.Optimizer, DataLoader, Dataset, Iterator)
# The host's copies for reset never change, and its loss scale goes with the optimiser's steps.
_KEPT = {"cfg", "scaler", "model_states", "optimizer_state", "_stages", *vars(nn.Module())}


@contextmanager
def only_the_step_remains(method: Any) -> Iterator[None]:
    """Afterwards, only the optimiser and its parameters differ: no counter, average or teacher."""
    optimised = {p for group in method.optimizer.param_groups for p in group["params"]}
    others = [(p, p.detach().clone()) for p in method.parameters() if p not in optimised]
    attributes = dict(vars(method))
    shared = [*method.modules(), *method.parameters(), *optimised, *attributes.values()]
    memo = {id(value): value for value in shared if isinstance(value, _SHARED)}
    for name in attributes.keys() - _KEPT:
        vars(method)[name] = _copy(attributes[name], memo)
    try:
        with buffers_preserved(method):
            yield
    finally:
        vars(method).clear()
        vars(method).update(attributes)
        for parameter, value in others:
            parameter.data.copy_(value)


def _copy(value: Any, memo: dict[int, Any]) -> Any:
    try:
        return copy.deepcopy(value, memo)
    except (TypeError, RuntimeError):  # an open file, a lock, a tensor with a graph
        return value
