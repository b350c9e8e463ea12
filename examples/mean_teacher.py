"""A method with a teacher and modules of its own. docs/extending.md explains it."""

import torch
from torch import Tensor, nn

import cuplot_plugin
from cuplot_plugin import Method, Stage, blocks, option


class Prompt(nn.Module):
    """A learned colour, which is added to every pixel."""

    def __init__(self) -> None:
        super().__init__()
        self.colour = nn.Parameter(torch.zeros(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return images + self.colour


class MeanTeacher(Method):
    class Options(cuplot_plugin.Options):
        momentum: float = option(0.99, "The teacher's momentum.", least=0, most=1)

    def make_parts(self) -> None:
        device = blocks.device_of(self.model)  # New modules start on the CPU.
        # What is inside self.model learns if it requires grad, and the teacher copies it.
        self.model = nn.Sequential(Prompt().to(device), self.model)
        self.teacher = blocks.make_teacher(self.model)  # It is saved and reset with the method.
        self.log_scale = nn.Parameter(torch.zeros((), device=device))  # Only the student has this.

    def collect_params(self) -> list[nn.Parameter]:
        return [*super().collect_params(), self.log_scale]

    def begin_batch(self, images: Tensor) -> None:
        self.teacher_logits = self.predict_as_is(images)

    def loss_calculation(self, stage: Stage) -> Tensor:
        view = blocks.flip_and_shift(stage.images, self.generator)
        logits = blocks.compute_logits(self.model, view) * self.log_scale.exp()
        loss = blocks.symmetric_cross_entropy(logits, self.teacher_logits)[stage.admitted].mean()
        self.log_scalar("loss", loss)  # A run sends this to TensorBoard.
        return loss

    def end_batch(self) -> None:
        blocks.update_teacher(self.teacher, self.model, self.options.momentum)

    # These two make the teacher predict. Without them, the student would.

    def predict_as_is(self, images: Tensor) -> Tensor:
        return blocks.compute_logits(self.teacher, images)

    def network_for_export(self, images: Tensor | None) -> nn.Module:
        return self.teacher
