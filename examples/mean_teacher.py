"""A method with a teacher, made of the public blocks. docs/extending.md explains it."""

from torch import Tensor, nn

import cuplot_plugin
from cuplot_plugin import Method, Stage, blocks, option


class MeanTeacher(Method):
    class Options(cuplot_plugin.Options):
        momentum: float = option(0.99, "The teacher's momentum.", least=0, most=1)

    def make_parts(self) -> None:
        self.teacher = blocks.make_teacher(self.model)  # It is saved and reset with the method.

    def begin_batch(self, images: Tensor) -> None:
        self.teacher_logits = self.predict_as_is(images)

    def loss_calculation(self, stage: Stage) -> Tensor:
        view = blocks.flip_and_shift(stage.images, self.generator)
        logits = blocks.compute_logits(self.model, view)
        return blocks.symmetric_cross_entropy(logits, self.teacher_logits)[stage.admitted].mean()

    def end_batch(self) -> None:
        blocks.update_teacher(self.teacher, self.model, self.options.momentum)

    # These two make the teacher predict. Without them, the student would.

    def predict_as_is(self, images: Tensor) -> Tensor:
        return blocks.compute_logits(self.teacher, images)

    def network_for_export(self, images: Tensor | None) -> nn.Module:
        return self.teacher
