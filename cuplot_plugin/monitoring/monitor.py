"""What a session knows of its stream: drift, accuracy, and whether the method still helps."""

import warnings
from typing import Any

import torch
from torch import Tensor

from cuplot_plugin.base.errors import FallbackWarning, InputError
from cuplot_plugin.blocks.state import CpuState
from cuplot_plugin.monitoring.comparison import Comparison
from cuplot_plugin.monitoring.drift import DriftDetector
from cuplot_plugin.shift.reference import Reference

FALSE_ALARM_RATE = 1e-5


class Monitor(CpuState):
    """Buffers are replaced and never changed in place, so that a failed call can be taken back."""

    has_fallen_back: Tensor
    reference_mean: Tensor  # It tells which reference the detector's rows were measured against.

    def __init__(self, false_alarm_rate: float, may_fall_back: bool) -> None:
        super().__init__()
        if not (isinstance(false_alarm_rate, float | int) and 0 < false_alarm_rate < 1):
            raise InputError(
                f"false_alarm_rate is {false_alarm_rate!r}. Give the alarms that you accept for "
                f"each usual image, between 0 and 1, such as {FALSE_ALARM_RATE}."
            )
        self._may_fall_back = may_fall_back
        self.detector, self.comparison = DriftDetector(false_alarm_rate), Comparison()
        self.register_buffer("has_fallen_back", torch.tensor(False))
        self.register_buffer("reference_mean", torch.empty(0))

    def clear(self) -> None:
        self.detector.clear()
        self.comparison.clear()
        self.has_fallen_back = torch.tensor(False)

    def follow(self, reference: Reference) -> None:
        """Start again if this is another reference than before, as after loading a state."""
        mean = reference.pixels.mean
        if mean.shape != self.reference_mean.shape or not mean.allclose(self.reference_mean, 1e-3):
            self.clear()
            self.reference_mean = mean.clone()

    @property
    def falls_back(self) -> bool:
        return self._may_fall_back and bool(self.has_fallen_back)

    @torch.autocast("cpu", enabled=False)
    def update(
        self,
        images: Tensor,
        source: Tensor,
        features: Tensor,
        adapted: Tensor,
        reference: Reference,
    ) -> None:
        """Take in a batch, the unadapted model's logits and features, and the method's logits."""
        classes = source.shape[1]
        outputs = torch.cat([source.float(), adapted.float(), features.float()], 1).cpu()
        source, adapted, features = outputs.tensor_split([classes, 2 * classes], 1)
        # Outputs whose squares overflow would spoil the running means for good.
        if not (rows := (source.norm(dim=1) + features.norm(dim=1)).isfinite()).any():
            return
        if reference.detects_drift:
            signatures = reference.signatures(images).nan_to_num(0, 0, 0)
            self.detector.update(signatures[rows], features[rows], source[rows], reference)
        self.comparison.update(source[rows], adapted[rows])
        if reference.calibration.accuracy is not None:
            plausible = self.detector.plausible_shares(reference)
            self.comparison.estimate(source[rows], adapted[rows], reference.calibration, plausible)
        if self._may_fall_back:
            self._decide(reference)

    @torch.autocast("cpu", enabled=False)
    def report(self, reference: Reference) -> dict[str, Any]:
        """Return the fields that the monitor adds to a `Status`."""
        source_accuracy, adapted_accuracy = self.comparison.accuracies()
        return {
            **(self.detector.report(reference)._asdict() if reference.detects_drift else {}),
            "changed_share": self.comparison.changed_share(),
            "fallen_back": self.falls_back,
            "reference_accuracy": reference.calibration.accuracy,
            "source_accuracy": source_accuracy,
            "adapted_accuracy": adapted_accuracy,
        }

    def _decide(self, reference: Reference) -> None:
        """Fall back if the method scores worse, or if it changes answers on usual images."""
        had = self.falls_back
        falls_back = self.comparison.method_is_worse(had) or (
            reference.detects_drift
            and self.comparison.keeps_changing_answers()
            and self.detector.looks_usual(reference)
        )
        self.has_fallen_back = torch.tensor(falls_back)
        if falls_back and not had:
            warnings.warn(
                "The evidence has turned against adapting, so the source model answers until it "
                "turns again. The method goes on running.",
                FallbackWarning,
                stacklevel=2,
            )
