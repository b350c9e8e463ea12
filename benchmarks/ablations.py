"""Ablations of cuplot_auto that ignore gradient agreement, and keep its other guards.

cuplot sweep suite_short.yaml MODEL.ADAPTATION benchmarks/ablations.py:FixedRate
"""

from collections.abc import Sequence

from torch import Tensor

from cuplot_plugin.blocks.imbalance import prediction_stats
from cuplot_plugin.gradients.agreement import Agreement, SampleGradients
from cuplot_plugin.methods.cuplot_auto import CuplotAuto

_Measurement = tuple[Agreement, Sequence[Tensor | None]]


class FixedRate(CuplotAuto):
    """Every stream counts as shifted, and gets a quarter of the highest learning rate."""

    def measure_agreement(
        self, logits: Tensor, samples: SampleGradients, summed: Sequence[Tensor]
    ) -> _Measurement:
        if not summed:  # This is a probe, which takes no step.
            samples.tape.close()
            return Agreement(1, 0), ()
        return Agreement(0.005, 0), super().measure_agreement(logits, samples, summed)[1]


class ByConfidence(CuplotAuto):
    """A mean confidence under 0.64 counts as a shift, and under 0.5 the learning rate peaks.

    On validation images, the small models have 0.65 and 0.8 when clean, and 0.4 to 0.7 otherwise.
    """

    def measure_agreement(
        self, logits: Tensor, samples: SampleGradients, summed: Sequence[Tensor]
    ) -> _Measurement:
        doubt = max(0, 0.7 - prediction_stats(logits).confidence)
        return Agreement(doubt / 10, 0), super().measure_agreement(logits, samples, summed)[1]
