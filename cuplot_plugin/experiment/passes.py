"""Counting the images that go forward and backward through a model, as a measure of its cost."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.find_head import find_head
from cuplot_plugin.core.method import Method


class PassCounter:
    """A backward pass counts once it reaches the features, so one through the head is free."""

    def __init__(self) -> None:
        self.forward = self.backward = 0

    def attach(self, model: nn.Module, images: Tensor) -> None:
        """Hook the model. The hooks are plain functions, which a copy such as a teacher shares."""
        features: list[Tensor] = []

        def note_features(_: nn.Module, args: tuple[Any, ...]) -> None:
            features[:] = args[:1]

        def count(_: nn.Module, args: tuple[Any, ...], output: Any) -> None:
            samples = len(args[0])
            self.forward += samples
            watched = features.pop() if features else getattr(output, "logits", output)

            def count_backward(_: Tensor) -> None:
                self.backward += samples

            if isinstance(watched, Tensor) and watched.grad_fn is not None:
                watched.register_hook(count_backward)

        with suppress(InputError, RuntimeError):  # Without a layer as its head, the logits will do.
            find_head(model, images).layer.register_forward_pre_hook(note_features)
        model.register_forward_hook(count)

    @contextmanager
    def adding_to(self, totals: dict[str, Any]) -> Iterator[None]:
        """Add the passes inside the block to a run's totals."""
        self.forward = self.backward = 0
        yield
        totals["forward_passes"] += self.forward
        totals["backward_passes"] += self.backward


def count_trainable(method: nn.Module) -> int:
    """Return the number of values that the method's optimiser holds, or else that require grad."""
    if isinstance(method, Method):
        return sum(parameter.numel() for parameter in method.get_updater().adapted)
    return sum(parameter.numel() for parameter in method.parameters() if parameter.requires_grad)
