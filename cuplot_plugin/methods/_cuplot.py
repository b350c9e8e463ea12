"""CUPLOT: learn each batch in stages, from pseudo-labels that class prototypes help to make.

docs/method.md maps the paper's equations to this code, and gives each departure with its reason.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from cuplot_plugin._losses import cross_entropy, entropy, hard_cross_entropy
from cuplot_plugin._modules import at_least_float32, norm_parameters
from cuplot_plugin._options import Options, option
from cuplot_plugin.curriculum._loop import Stage
from cuplot_plugin.curriculum._options import Curriculum
from cuplot_plugin.methods._bank import MemoryBank
from cuplot_plugin.methods._extractor import ExtractorMethod
from cuplot_plugin.methods._method import Method
from cuplot_plugin.methods._pseudo_labels import mix, normalise, similarities


@dataclass(frozen=True)
class CuplotOptions(Options):
    node = "CUPLOT"

    adapt_head: bool = option(False, "Whether the classifier layer learns too.")
    lr_scale: float = option(
        0.1, "The rate outside normalisation layers, as a multiple of OPTIM.LR.", least=0
    )
    bank_size: int = option(100, "M: the entries that the bank keeps for each class.", least=1)
    similarity: str = option(
        "cosine",
        "Between features and prototypes: the centred cosine, or the product of L1-normalised "
        "features (Eq. 9).",
        choices=("cosine", "l1"),
    )
    temperature: float = option(0.1, "τ of Eq. 8.", above=0)
    head_weight: float = option(
        0.75, "The head's part in a label; the rest is the prototypes'.", least=0, most=1
    )
    sharpen: float = option(2.0, "Multiplies a label's log-probabilities.", above=0)
    entropy: float = option(0.0, "The weight of the prediction's entropy in the loss.", least=0)
    score_label: str = option(
        "hard",
        "What the score's loss is against: the predicted class, or as in Eq. 4 the previous "
        "stage's label (at first, the prediction itself).",
        choices=("hard", "soft"),
    )
    reduction: str = option("mean", "Of a stage's losses; Eq. 3 sums.", choices=("mean", "sum"))


class Cuplot(ExtractorMethod):
    """CUPLOT that labels with the model itself."""

    _option_groups: ClassVar[tuple[type[Options], ...]] = (
        *ExtractorMethod._option_groups,
        Curriculum,
        CuplotOptions,
    )
    _habit = "after"

    def __init__(self, model: nn.Module, **options: Any) -> None:
        super().__init__(model, **options)
        self._own = self._group(CuplotOptions)
        self._bank = MemoryBank(self._own.bank_size, self._device)
        self._labels: Tensor | None = None  # (n, c) logits of the batch's latest pseudo-labels

    def configure_model(self) -> None:
        if self._group(CuplotOptions).lr_scale > 0:
            super().configure_model()
        else:  # normalisation layers only: the others' gradients would be computed in vain
            Method.configure_model(self)

    def begin_batch(self, images: Tensor) -> None:
        super().begin_batch(images)
        self._labels = None

    def score_loss(self, logits: Tensor) -> Tensor:
        logits, predictions = at_least_float32(logits), self._predictions(logits)
        if self._own.score_label == "hard":
            return hard_cross_entropy(logits, predictions)
        return cross_entropy(logits, predictions if self._labels is None else self._labels)

    def loss_calculation(self, stage: Stage) -> Tensor:
        with torch.no_grad(), torch.autocast(stage.images.device.type, enabled=False):
            self._labels = self._label(stage)
        losses = self._losses(stage, self._labels)[stage.admitted]
        return losses.sum() if self._own.reduction == "sum" else losses.mean()

    # A teacher stands in at these three points.

    def _predictions(self, logits: Tensor) -> Tensor:
        """The logits that label the batch, given the model's own."""
        return at_least_float32(logits.detach())

    def _features(self, stage: Stage) -> Tensor:
        assert stage.features is not None
        return stage.features

    def _losses(self, stage: Stage, labels: Tensor) -> Tensor:
        """ℓ of Eq. 3, for the whole batch."""
        logits = at_least_float32(stage.logits)
        losses = cross_entropy(logits, labels)
        return losses + self._own.entropy * entropy(logits) if self._own.entropy else losses

    def _label(self, stage: Stage) -> Tensor:
        """Bank the newly admitted samples, then label the whole batch (Eq. 8 to 10)."""
        own, logits = self._own, self._predictions(stage.logits)
        z = normalise(self._features(stage), own.similarity)
        self._bank.seed(self._head_layer, z, logits, lambda rows: normalise(rows, own.similarity))
        self._bank.add(z[stage.new], logits[stage.new])
        closeness = similarities(z, self._bank.prototypes(), own.similarity)
        return mix(logits, closeness / own.temperature, own.head_weight, own.sharpen)

    def _pseudo_labels(self, stage: Stage) -> Tensor:
        return stage.logits if self._labels is None else self._labels

    @property
    def _head_learns(self) -> bool:
        return self._own.adapt_head and self._own.lr_scale > 0

    def _parameter_groups(self, parameters: list[nn.Parameter]) -> list[dict[str, Any]]:
        norm = set(norm_parameters(self.model))
        slower = self._optim.lr * self._group(CuplotOptions).lr_scale
        return [
            {"params": [p for p in parameters if p in norm]},
            {"params": [p for p in parameters if p not in norm], "lr": slower},
        ]
