"""Deciding whether a stream has shifted, from probes of the gradients at the source's weights.

On clean images, the gradients of samples from different classes are unrelated. Under a shift they
agree, since one correction would help them all.
"""

import math
from dataclasses import asdict, dataclass, fields
from typing import Any

import torch
from torch import nn

from cuplot_plugin.gradients.agreement import Agreement

SHIFT_THRESHOLD = 0.006  # Clean streams have less agreement than this.
_CLEAR_SHIFT = 0.02  # One probe above this is enough.
_CLEAN_THRESHOLD = 0.008  # A shift has ended once the agreement plus its error is under this.
_MAX_PENDING_PROBES = 4
# These are the most images between two probes.
_INTERVAL_IF_CLEAN, _INTERVAL_IF_SHIFTED, _INTERVAL_IF_FADING = 256, 640, 128
_INTERVAL_IF_ALARMED = 256  # This applies when the adapted model's own gradients agree.


@dataclass
class DetectorState:
    """What is known of the stream. It is on the CPU, so that no decision waits for a GPU."""

    is_shifted: bool = False
    shift: float = 0  # The latest probe's agreement.
    images_since_probe: float = 0
    probe_interval: float = 0
    # These are of the latest probes in a row that suggest a shift, but do not yet establish one.
    pending_probes: float = 0
    pending_sum: float = 0
    pending_variance: float = 0
    # The method keeps the rest, which start afresh whenever a shift begins or ends.
    steps: float = 0
    agreement: float = 0  # A running mean, at the adapted weights.
    max_alpha: float = 0  # The largest α of α-BN that is tried.
    alpha: float = 0  # The α that the latest batch had.
    confidence_gain: float = 0  # A running sum of the adapted model's, less the source model's.
    uses_adapted_model: bool = False  # Otherwise the source model predicts.


class ShiftDetector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.state = DetectorState()

    def is_probe_due(self, new_images: int) -> bool:
        """Count the new images, and return whether they should be probed."""
        state = self.state
        state.images_since_probe += new_images
        if state.agreement > SHIFT_THRESHOLD and state.images_since_probe >= _INTERVAL_IF_ALARMED:
            return True
        return state.images_since_probe >= state.probe_interval

    def update(self, probe: Agreement, images: int) -> None:
        """Take in a probe. Either verdict needs evidence, so an unclear probe changes neither."""
        state = self.state
        is_fading = probe.mean < state.shift / 2
        state.shift, state.images_since_probe = probe.mean, 0
        if state.is_shifted:
            state.probe_interval = _INTERVAL_IF_FADING if is_fading else _INTERVAL_IF_SHIFTED
            # Strong disagreement is no sign of clean images, but of a collapse to a few classes.
            if probe.mean + probe.error < _CLEAN_THRESHOLD and probe.mean > -_CLEAR_SHIFT:
                self.state = DetectorState(shift=probe.mean)
            return
        count, total = state.pending_probes + 1, state.pending_sum + probe.mean
        variance = state.pending_variance + probe.error**2
        is_significant = (total - 2 * math.sqrt(variance)) / count > SHIFT_THRESHOLD
        if is_significant or probe.mean > max(_CLEAR_SHIFT, probe.error):
            self.state = DetectorState(True, probe.mean, probe_interval=_INTERVAL_IF_SHIFTED)
        elif total / count > SHIFT_THRESHOLD and count < _MAX_PENDING_PROBES:
            state.pending_probes, state.pending_sum, state.pending_variance = count, total, variance
            state.probe_interval = 0  # The next batch may settle it.
        else:
            interval = min(state.probe_interval + images, _INTERVAL_IF_CLEAN)
            self.state = DetectorState(shift=probe.mean, probe_interval=interval)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, *_: Any) -> None:
        for name, value in asdict(self.state).items():
            destination[prefix + name] = torch.tensor(value, dtype=torch.float64)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        _, _, missing_keys, *_ = rest
        for field in fields(self.state):
            if (saved := state_dict.get(prefix + field.name)) is None:
                missing_keys.append(prefix + field.name)
            else:
                setattr(self.state, field.name, bool(saved) if field.type is bool else float(saved))
