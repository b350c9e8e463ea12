"""A mean teacher: a copy of the model whose weights are a moving average of the student's."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin.base.eager import eager_mode
from cuplot_plugin.base.errors import InputError, first_line
from cuplot_plugin.base.options import option
from cuplot_plugin.blocks.input_filter import input_filters


def make_teacher(student: nn.Module) -> nn.Module:
    """Return a frozen copy of the model, in the same modes.

    Unlike `copy.deepcopy`, this also copies compiled, pruned and weight-normalised models. Keep the
    copy in an attribute of your method, and it is saved and reset with the method.

    Args:
        student: The model to copy.

    Example:
        >>> teacher = make_teacher(model)
    """
    # weight_norm and pruning leave a computed weight on the module, which deepcopy refuses. It is
    # computed again at each forward pass, so any copy of it will do.
    computed = {
        id(value): value.detach().clone()
        for module in student.modules()
        for value in vars(module).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    try:
        with eager_mode(student):  # A compiled function is not copied, and would run the student.
            return copy.deepcopy(student, computed).requires_grad_(False)
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"The model cannot be copied for a teacher ({first_line(error)}). Use a plain module "
            "that copy.deepcopy takes, or a method without one: cuplot with CUPLOT.TEACHER false."
        ) from error


@torch.no_grad()
def update_teacher(teacher: nn.Module, student: nn.Module, momentum: float) -> None:
    """Move the teacher's weights towards the student's: θ_T ← m θ_T + (1 − m) θ.

    Buffers are left alone. An input filter is copied as it is, since it suits the latest images.

    Args:
        teacher: What `make_teacher` returned.
        student: The model that learns.
        momentum: The share m of its weights that the teacher keeps.

    Example:
        >>> update_teacher(make_teacher(model), model, momentum=0.999)
    """
    torch._foreach_lerp_(list(teacher.parameters()), list(student.parameters()), 1 - momentum)
    for own, students in zip(input_filters(teacher), input_filters(student), strict=True):
        own.log_gains.copy_(students.log_gains)


def teacher_momentum_option(**details: Any) -> float:
    """Declare the option M_TEACHER.MOMENTUM, which several methods share."""
    doc = "The teacher keeps this share of its weights."
    return option(0.999, doc, least=0, most=1, key="M_TEACHER.MOMENTUM", **details)
