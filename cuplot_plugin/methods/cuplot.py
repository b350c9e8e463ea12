"""CUPLOT: learn each batch in stages, from pseudo-labels that class prototypes help to make.

For continual streams (the paper's Appendix A.3) a mean teacher labels the batch, and the student
also learns an augmented view. docs/method.md maps the paper's equations to this code, and gives
each departure with its reason.
"""

from typing import Any

import torch
from torch import Tensor, nn

import cuplot_plugin
from cuplot_plugin import Method, Stage, option, register_method
from cuplot_plugin.base.losses import (
    cross_entropy,
    diversity,
    entropy,
    hard_cross_entropy,
    scale_free,
    symmetric_cross_entropy,
)
from cuplot_plugin.base.modules import at_least_float32, compute_logits, device_of, norm_parameters
from cuplot_plugin.parts.bank import MemoryBank, bank_size
from cuplot_plugin.parts.part import parameters_of_parts
from cuplot_plugin.parts.pseudo_labels import mix, normalise, similarities
from cuplot_plugin.parts.state import frozen_copies
from cuplot_plugin.parts.teacher import average, make_teacher, teacher_momentum
from cuplot_plugin.parts.view import flip_and_shift
from cuplot_plugin.parts.weights import sample_weights

_WEIGHTS_TEMPERATURE = 1 / 3  # ROID's


@register_method("cuplot")
class Cuplot(Method, staged=True, predicts="after"):
    class Options(cuplot_plugin.Options):
        adapt_head: bool = option(
            False, "Whether the classifier layer learns too.", only_if=lambda o: o.lr_scale
        )
        lr_scale: float = option(
            0.1,
            "The learning rate outside normalisation layers, as a multiple of OPTIM.LR.",
            least=0,
            search=[0.01, 0.03, 0.1, 0.3],
        )
        bank_size: int = bank_size()
        similarity: str = option(
            "cosine",
            "How features are compared with prototypes: by centred cosine, or as L1-normalised "
            "features (Eq. 9).",
            choices=("cosine", "l1"),
        )
        temperature: float = option(
            0.1, "The temperature τ of the prototypes' scores (Eq. 8).", above=0
        )
        head_weight: float = option(
            0.75,
            "The head's part in a label; the rest is the prototypes'.",
            least=0,
            most=1,
            search=[0.5, 0.75, 0.9],
        )
        sharpen: float = option(2.0, "Multiplies a label's log-probabilities.", above=0)
        entropy: float = option(0.0, "The weight of the prediction's entropy in the loss.", least=0)
        diversity: float = option(
            0.0, "The weight of a term that spreads the predictions over the classes.", least=0
        )
        scale_free: bool = option(
            False, "Whether the loss gives no gradient to the size of a sample's logits."
        )
        weigh: bool = option(
            False, "Learn most from sure and unusual predictions, and not from usual ones."
        )
        pull: float = option(
            0.0,
            "The share of what it has learned that the model loses after each batch.",
            least=0,
            most=1,
        )
        score_label: str = option(
            "hard",
            "What the score's loss is against: the predicted class, or as in Eq. 4 the previous "
            "stage's label (at first, the prediction itself).",
            choices=("hard", "soft"),
        )
        reduction: str = option(
            "mean", "How a stage's losses are combined. Eq. 3 sums them.", choices=("mean", "sum")
        )
        teacher: bool = option(True, "Label with a mean teacher.")
        momentum: float = teacher_momentum(only_if=lambda o: o.teacher)
        fresh_norms: bool = option(
            False,
            "Whether the teacher takes the student's normalisation layers as they are.",
            only_if=lambda o: o.teacher,
        )
        view: bool = option(
            True, "With the teacher, learn an augmented view too.", only_if=lambda o: o.teacher
        )
        flip: bool = option(
            True,
            "Whether the view is mirrored. Turn it off for digits and text.",
            only_if=lambda o: o.teacher and (o.view or o.both_ways),
        )
        both_ways: bool = option(
            False,
            "With FLIP, the teacher labels from the mean over an image and its mirror image.",
            only_if=lambda o: o.teacher and o.flip,
        )
        shift: int = option(
            2,
            "The view's largest shift, in pixels.",
            least=0,
            only_if=lambda o: o.teacher and o.view,
        )

    def configure_model(self) -> None:
        super().configure_model()
        if self.options.lr_scale > 0:  # or the others' gradients would be computed in vain
            self.model.requires_grad_()

    def make_parts(self) -> None:
        self._bank = MemoryBank(self.options.bank_size, device_of(self.model))
        self._teacher = make_teacher(self.model) if self.options.teacher else None
        if self.options.pull:
            self._source = frozen_copies(self._own_weights())

    def collect_params(self) -> list[dict[str, Any]]:
        parameters, norm = super().collect_params(), set(norm_parameters(self.model))
        slower = self.setting("OPTIM.LR") * self.options.lr_scale
        return [
            {"params": [p for p in parameters if p in norm]},
            {"params": [p for p in parameters if p not in norm], "lr": slower},
        ]

    def begin_batch(self, images: Tensor) -> None:
        own, head = self.options, self.head_for(images)
        if not (own.adapt_head and own.lr_scale > 0):
            head.freeze()
        self._labels: Tensor | None = None  # (n, c) logits of the batch's latest pseudo-labels
        self._taught: tuple[Tensor, Tensor] | None = None  # the teacher's logits and features
        if self._teacher is not None:
            with torch.no_grad():
                logits, features = self._taught = head.forward(images, self._teacher)
                if own.both_ways and own.flip and images.dim() == 4:
                    mirrored = head.forward(images.flip(3), self._teacher)
                    self._taught = (logits + mirrored[0]) / 2, (features + mirrored[1]) / 2

    def score_loss(self, logits: Tensor) -> Tensor:
        logits, predictions = at_least_float32(logits), self._labelling(logits)
        if self.options.score_label == "hard":
            return hard_cross_entropy(logits, predictions)
        return cross_entropy(logits, predictions if self._labels is None else self._labels)

    def loss_calculation(self, stage: Stage) -> Tensor:
        """ℓ of Eq. 3."""
        with torch.no_grad(), torch.autocast(stage.images.device.type, enabled=False):
            labels = self._labels = self._label(stage)
        own, logits = self.options, at_least_float32(stage.logits)
        if own.scale_free:
            logits = scale_free(logits)
        if with_view := own.teacher and own.view:
            view = flip_and_shift(stage.images, own.flip, own.shift, self.generator)
            view_logits = at_least_float32(compute_logits(self.model, view))
        losses = cross_entropy(logits, labels)
        if own.entropy:
            losses = losses + own.entropy * entropy(logits)
        if own.diversity:
            losses = losses + own.diversity * diversity(logits)
        if with_view:
            losses = losses + symmetric_cross_entropy(view_logits, labels)
        if own.weigh:
            losses = losses * _weights(stage)
        losses = losses[stage.admitted]
        return losses.sum() if own.reduction == "sum" else losses.mean()

    @torch.no_grad()
    def end_batch(self) -> None:
        if self.options.pull:
            torch._foreach_lerp_([*self._own_weights()], [*self._source], self.options.pull)
        if self._teacher is not None:
            average(self._teacher, self.model, self.options.momentum)
            if self.options.fresh_norms and (norms := norm_parameters(self.model)):
                torch._foreach_copy_([*norm_parameters(self._teacher)], [*norms])

    def labels_for_record(self, stage: Stage) -> Tensor:
        return stage.logits if self._labels is None else self._labels

    def _own_weights(self) -> list[nn.Parameter]:
        """The model's, without the filter's gains, which fade at their own pace."""
        ours = parameters_of_parts(self.model)
        return [parameter for parameter in self.model.parameters() if parameter not in ours]

    def _labelling(self, logits: Tensor) -> Tensor:
        """The logits that label the batch: the teacher's, or else these of the model's own."""
        return at_least_float32(self._taught[0] if self._taught else logits.detach())

    def _label(self, stage: Stage) -> Tensor:
        """Bank the newly admitted samples, then label the whole batch (Eq. 8 to 10)."""
        own, logits, head = self.options, self._labelling(stage.logits), self.head_for(stage.images)
        z = normalise(self._taught[1] if self._taught else stage.features, own.similarity)
        self._bank.seed(head, z, logits, lambda rows: normalise(rows, own.similarity))
        self._bank.add(z[stage.new], logits[stage.new])
        closeness = similarities(z, self._bank.prototypes(), own.similarity)
        return mix(logits, closeness / own.temperature, own.head_weight, own.sharpen)


@torch.no_grad()
def _weights(stage: Stage) -> Tensor:
    """(n,). Their mean over the admitted samples is 1, unless all are 0."""
    logits = at_least_float32(stage.logits)
    weights, kept = sample_weights(logits, logits.softmax(1).mean(0), _WEIGHTS_TEMPERATURE)
    return weights * kept / (weights * kept)[stage.admitted].mean().clamp(min=1e-6)
