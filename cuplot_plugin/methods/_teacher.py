"""A mean teacher: a copy of the model whose weights trail the student's."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cuplot_plugin._errors import InputError, first_line
from cuplot_plugin._options import Options, option
from cuplot_plugin.methods._filter import Filtered


@dataclass(frozen=True)
class TeacherOptions(Options):
    node = "M_TEACHER"

    momentum: float = option(0.999, "The teacher keeps this share of its weights.", least=0, most=1)


def make_teacher(student: nn.Module) -> nn.Module:
    # weight_norm and pruning leave a computed weight on the module, which deepcopy refuses. It is
    # computed again at each forward pass, so any copy of it will do.
    computed = {
        id(value): value.detach().clone()
        for module in student.modules()
        for value in vars(module).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    try:
        return copy.deepcopy(student, computed).requires_grad_(False)
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"The model cannot be copied for a teacher ({first_line(error)}). Use a plain module "
            "that copy.deepcopy takes, or a method without one: cuplot with CUPLOT.TEACHER false."
        ) from error


@torch.no_grad()
def average(teacher: nn.Module, student: nn.Module, momentum: float) -> None:
    """θ_T ← m θ_T + (1 − m) θ. An input filter is copied, as it belongs to the latest images."""
    torch._foreach_lerp_(list(teacher.parameters()), list(student.parameters()), 1 - momentum)
    if isinstance(teacher, Filtered) and isinstance(student, Filtered):
        teacher.log_gains.copy_(student.log_gains)
