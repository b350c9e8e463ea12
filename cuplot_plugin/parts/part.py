"""A module of ours inside the adapted model, which is told how a batch proceeds."""

from typing import Self

from torch import nn


class Part(nn.Module):
    def begin_stage(self, is_last: bool) -> None:
        """Before the stage's forward pass."""

    def end_batch(self) -> None:
        """Once, after the batch's last step. Also for samples that are dropped unlearned."""

    def follow(self, student: Self) -> None:
        """In a teacher, after its weights have been averaged."""


def parts_in(networks: nn.Module) -> list[Part]:
    return [module for module in networks.modules() if isinstance(module, Part)]


def parameters_of_parts(networks: nn.Module) -> set[nn.Parameter]:
    """Their own, without those of a model that they wrap."""
    return {
        parameter for part in parts_in(networks) for parameter in part.parameters(recurse=False)
    }
