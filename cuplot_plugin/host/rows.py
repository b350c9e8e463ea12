"""Letting a host method believe that the admitted samples are its batch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from cuplot_plugin.curriculum.stage import Stage


class AdmittedRows:
    """`views` has the admitted samples only. A network that is given one of those very tensors
    runs on the whole batch, for its statistics, and returns the admitted rows."""

    def __init__(self, stage: Stage, whole: list[Tensor], model: nn.Module) -> None:
        self._stage, self._model = stage, model
        self.views = [view[stage.admitted] for view in whole]
        self._whole = {id(part): view for part, view in zip(self.views, whole, strict=True)}
        self.reached_model = False

    @contextmanager
    def served_by(self, networks: list[nn.Module]) -> Iterator[None]:
        own = [vars(network).get("forward") for network in networks]
        for network in networks:
            vars(network)["forward"] = partial(self._forward, network, network.forward)
        try:
            yield
        finally:
            for network, forward in zip(networks, own, strict=True):
                del vars(network)["forward"]
                if forward is not None:
                    vars(network)["forward"] = forward

    def _forward(
        self, network: nn.Module, forward: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Any:
        if not args or id(args[0]) not in self._whole:
            return forward(*args, **kwargs)
        whole, first = self._whole[id(args[0])], network is self._model and not self.reached_model
        self.reached_model |= network is self._model
        if first and whole is self._stage.images and len(args) == 1 and not kwargs:
            return self._stage.logits[self._stage.admitted]  # the scoring pass serves again
        return self._rows_of(forward(whole, *args[1:], **kwargs))

    def _rows_of(self, output: Any) -> Any:
        if isinstance(output, tuple):
            return tuple(map(self._rows_of, output))
        by_sample = isinstance(output, Tensor) and output.shape[:1] == self._stage.images.shape[:1]
        return output[self._stage.admitted] if by_sample else output
