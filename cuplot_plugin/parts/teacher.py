"""A mean teacher: a copy of the model whose weights trail the student's."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin.base.as_written import as_written
from cuplot_plugin.base.errors import InputError, first_line
from cuplot_plugin.base.options import option
from cuplot_plugin.parts.part import parts_in


def teacher_momentum(**details: Any) -> float:
    """The option M_TEACHER.MOMENTUM."""
    doc = "The teacher keeps this share of its weights."
    return option(0.999, doc, least=0, most=1, key="M_TEACHER.MOMENTUM", **details)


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
        with as_written(student):  # a compiled function is not copied, and would run the student
            return copy.deepcopy(student, computed).requires_grad_(False)
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"The model cannot be copied for a teacher ({first_line(error)}). Use a plain module "
            "that copy.deepcopy takes, or a method without one: cuplot with CUPLOT.TEACHER false."
        ) from error


@torch.no_grad()
def average(teacher: nn.Module, student: nn.Module, momentum: float) -> None:
    """θ_T ← m θ_T + (1 − m) θ."""
    torch._foreach_lerp_(list(teacher.parameters()), list(student.parameters()), 1 - momentum)
    for part, students in zip(parts_in(teacher), parts_in(student), strict=True):
        part.follow(students)
