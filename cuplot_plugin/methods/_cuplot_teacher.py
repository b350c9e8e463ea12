"""The mean teacher round CUPLOT, for continual streams (the paper's Appendix A.3).

The teacher labels the batch. The student learns those labels in CUPLOT's stages, on the batch and
on an augmented view of it.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin._head import forward_with_features
from cuplot_plugin._losses import symmetric_cross_entropy
from cuplot_plugin._modules import at_least_float32, logits_of
from cuplot_plugin._options import Options, fill, keyword_of, option
from cuplot_plugin.curriculum._loop import Stage
from cuplot_plugin.methods._adapter import Adapter
from cuplot_plugin.methods._cuplot import Cuplot
from cuplot_plugin.methods._registry import register
from cuplot_plugin.methods._teacher import TeacherOptions, average, make_teacher
from cuplot_plugin.methods._view import flip_and_shift


@dataclass(frozen=True)
class Teaching(Options):
    node = "CUPLOT"

    teacher: bool = option(True, "Label with a mean teacher.")
    view: bool = option(True, "With the teacher, learn an augmented view too.")
    flip: bool = option(True, "Whether the view is mirrored. Turn it off for digits and text.")
    both_ways: bool = option(
        False, "With FLIP, the teacher labels from the mean over an image and its mirror image."
    )
    shift: int = option(2, "The view's largest shift, in pixels.", least=0)


@register("cuplot")
class CuplotWithTeacher(Cuplot):
    _option_groups = (*Cuplot._option_groups, Teaching, TeacherOptions)

    def __init__(self, model: nn.Module, **options: Any) -> None:
        super().__init__(model, **options)
        self._teacher = make_teacher(self.model)

    @classmethod
    def _create(cls, model: nn.Module, options: dict[str, Any]) -> Adapter:
        groups = fill(list(cls._option_groups), options)
        if vars(groups[Teaching])["teacher"]:
            return cls(model, **options)
        inner = {
            keyword_of(key): getattr(groups[group], name)
            for group in Cuplot._option_groups
            for key, (name, _) in group.declared().items()
        }
        return Cuplot(model, **inner)

    def begin_batch(self, images: Tensor) -> None:
        super().begin_batch(images)
        assert self._head is not None
        with torch.no_grad():
            self._taught = forward_with_features(self._teacher, self._head, images)
            teaching = self._group(Teaching)
            if teaching.both_ways and teaching.flip and images.dim() == 4:
                logits, features = forward_with_features(self._teacher, self._head, images.flip(3))
                self._taught = (self._taught[0] + logits) / 2, (self._taught[1] + features) / 2

    def end_batch(self) -> None:
        average(self._teacher, self.model, self._group(TeacherOptions).momentum)

    def _predictions(self, logits: Tensor) -> Tensor:
        return at_least_float32(self._taught[0])

    def _features(self, stage: Stage) -> Tensor:
        return self._taught[1]

    def _losses(self, stage: Stage, labels: Tensor) -> Tensor:
        teaching = self._group(Teaching)
        if not teaching.view:
            return super()._losses(stage, labels)
        view = flip_and_shift(stage.images, teaching.flip, teaching.shift, self.generator)
        view_logits = at_least_float32(logits_of(self.model, view))
        return super()._losses(stage, labels) + symmetric_cross_entropy(view_logits, labels)
