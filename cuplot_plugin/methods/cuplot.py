"""CUPLOT: learn each batch in stages, from pseudo-labels that class prototypes help to make.

With the default options, a batch goes like this:

1. A mean teacher gives the logits and features of the whole batch (`begin_batch`).
2. The student runs on the whole batch. `curriculum/loop.py` ranks the samples by how close the
   gradient of each one's `score_loss` is to the batch's, and admits the closer half.
3. Those samples enter the memory bank. Its class prototypes and the teacher's logits together give
   the pseudo-labels (`_make_pseudo_labels`).
4. The student also runs on an augmented view of the whole batch, and takes a step on the admitted
   samples' losses (`loss_calculation`). A second stage does the same with every sample admitted.
5. The teacher moves towards the student (`end_batch`), and the student predicts the batch.

The teacher and the view are from the paper's Appendix A.3. docs/method.md maps its equations to
this code, and gives each departure with its reason.
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import cuplot_plugin
from cuplot_plugin import Method, Stage, blocks, option, register_method
from cuplot_plugin.base.modules import at_least_float32, device_of
from cuplot_plugin.blocks.bank import bank_size_option
from cuplot_plugin.blocks.input_filter import parameters_without_filter
from cuplot_plugin.blocks.losses import detach_scale
from cuplot_plugin.blocks.selection import roid_weights
from cuplot_plugin.blocks.teacher import teacher_momentum_option

_ROID_TEMPERATURE = 1 / 3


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
        bank_size: int = bank_size_option()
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
            False, "Whether to use ROID's weights, which favour confident and unusual predictions."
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
        momentum: float = teacher_momentum_option(only_if=lambda o: o.teacher)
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
        if self.options.lr_scale > 0:  # Otherwise these gradients would be computed in vain.
            self.model.requires_grad_()

    def make_parts(self) -> None:
        self._bank = blocks.MemoryBank(self.options.bank_size, device_of(self.model))
        self._teacher = blocks.make_teacher(self.model) if self.options.teacher else None
        if self.options.pull:
            self._source = blocks.frozen_copies(parameters_without_filter(self.model))

    def collect_params(self) -> list[dict[str, Any]]:
        parameters, in_norms = super().collect_params(), set(blocks.norm_parameters(self.model))
        other_lr = self.setting("OPTIM.LR") * self.options.lr_scale
        return [
            {"params": [p for p in parameters if p in in_norms]},
            {"params": [p for p in parameters if p not in in_norms], "lr": other_lr},
        ]

    @torch.no_grad()
    def begin_batch(self, images: Tensor) -> None:
        options, head = self.options, self.head_for(images)
        if not (options.adapt_head and options.lr_scale > 0):  # Only a batch can show the head.
            head.freeze()
        self._pseudo_labels: Tensor | None = None  # (n, c) logits, from the latest stage
        if self._teacher is not None:
            logits, features = head.forward(images, self._teacher)
            if options.both_ways and options.flip and images.dim() == 4:
                mirror_logits, mirror_features = head.forward(images.flip(3), self._teacher)
                logits, features = (logits + mirror_logits) / 2, (features + mirror_features) / 2
            self._teacher_logits, self._teacher_features = logits, features

    def score_loss(self, logits: Tensor) -> Tensor:
        """Return the losses whose gradients g_i order the batch (Eq. 4)."""
        logits, targets = at_least_float32(logits), self._head_labels(logits)
        if self.options.score_label == "hard":
            return blocks.hard_cross_entropy(logits, targets)
        if self._pseudo_labels is not None:
            targets = self._pseudo_labels
        return blocks.cross_entropy(logits, targets)

    def loss_calculation(self, stage: Stage) -> Tensor:
        """Return the loss of Eq. 3 on the admitted samples, with any optional terms."""
        options, logits = self.options, at_least_float32(stage.logits)
        with torch.no_grad(), torch.autocast(stage.images.device.type, enabled=False):
            labels = self._pseudo_labels = self._make_pseudo_labels(stage)
        if options.scale_free:
            logits = detach_scale(logits)
        losses = blocks.cross_entropy(logits, labels)
        if options.entropy:
            losses = losses + options.entropy * blocks.entropy(logits)
        if options.diversity:
            losses = losses + options.diversity * blocks.diversity_loss(logits)
        if options.teacher and options.view:
            view = blocks.flip_and_shift(stage.images, self.generator, options.shift, options.flip)
            view_logits = at_least_float32(blocks.compute_logits(self.model, view))
            losses = losses + blocks.symmetric_cross_entropy(view_logits, labels)
        if options.weigh:
            losses = losses * _sample_weights(stage)
        losses = losses[stage.admitted]
        return losses.sum() if options.reduction == "sum" else losses.mean()

    @torch.no_grad()
    def end_batch(self) -> None:
        if self.options.pull:  # An input filter is left out, since it has its own decay.
            weights = parameters_without_filter(self.model)
            torch._foreach_lerp_([*weights], [*self._source], self.options.pull)
        if self._teacher is not None:
            blocks.update_teacher(self._teacher, self.model, self.options.momentum)
            if self.options.fresh_norms and (norms := blocks.norm_parameters(self.model)):
                torch._foreach_copy_([*blocks.norm_parameters(self._teacher)], [*norms])

    def labels_for_record(self, stage: Stage) -> Tensor:
        return stage.logits if self._pseudo_labels is None else self._pseudo_labels

    def _head_labels(self, logits: Tensor) -> Tensor:
        """Return the teacher's logits, or without a teacher the student's, as constants."""
        return at_least_float32(logits.detach() if self._teacher is None else self._teacher_logits)

    def _make_pseudo_labels(self, stage: Stage) -> Tensor:
        """Add the newly admitted samples to the bank, and label the whole batch (Eq. 8 to 10)."""
        options, logits = self.options, self._head_labels(stage.logits)
        features = stage.features if self._teacher is None else self._teacher_features
        to_unit_norm = partial(normalise, similarity=options.similarity)
        z = to_unit_norm(features)
        self._bank.seed(self.head_for(stage.images), z, logits, to_unit_norm)
        self._bank.add(z[stage.new], logits[stage.new])
        scores = similarities(z, self._bank.prototypes(), options.similarity) / options.temperature
        return mix_labels(logits, scores, options.head_weight, options.sharpen)


def normalise(features: Tensor, similarity: str) -> Tensor:
    """Return z (Eq. 9), which has unit L1 norm as printed, or unit L2 norm for the cosine."""
    return F.normalize(features, p=1 if similarity == "l1" else 2)


def similarities(z: Tensor, prototypes: Tensor, similarity: str) -> Tensor:
    """Return the (n, c) similarities of features and prototypes. A class without one gets 0."""
    if similarity == "l1":
        return z @ prototypes.T
    # Features after a ReLU all point much the same way. Centring leaves what tells them apart.
    centre = z.mean(0)
    cosines = F.normalize(z - centre) @ F.normalize(prototypes - centre).T
    return cosines.where(prototypes.any(1), 0)


def mix_labels(head_logits: Tensor, prototype_logits: Tensor, h: float, s: float) -> Tensor:
    """Return s [h log p_head + (1 − h) log p_prototype]. For h = 0 and s = 1, that is Eq. 8."""
    return s * prototype_logits.log_softmax(1).lerp(head_logits.log_softmax(1), h)


@torch.no_grad()
def _sample_weights(stage: Stage) -> Tensor:
    """Return ROID's (n,) weights, scaled to a mean of 1 over the admitted samples."""
    logits = at_least_float32(stage.logits)
    weights, is_kept = roid_weights(logits, logits.softmax(1).mean(0), _ROID_TEMPERATURE)
    weights = weights * is_kept
    return weights / weights[stage.admitted].mean().clamp(min=1e-6)
