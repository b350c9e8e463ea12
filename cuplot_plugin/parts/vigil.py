"""Whether a stream has shifted, from the agreement of gradients at the source's weights."""

import math
from dataclasses import astuple, dataclass

import torch
from torch import Tensor, nn

from cuplot_plugin.gradients.agreement import Agreement

SHIFTED = 0.006  # agreement: clean streams have less
_PLAINLY_SHIFTED = 0.02
_CLEAN = 0.008  # which the agreement and its error together must be under
_PAUSE_CLEAN, _PAUSE_SHIFTED, _PAUSE_FADING = 256, 640, 128  # the most images between two probes
_PAUSE_ALARMED = 256  # the fewest, however the adapted model's own agreement jumps


@dataclass
class Beliefs:
    """What is known of the stream. It is on the CPU, so that deciding waits for no device."""

    is_shifted: bool = False
    shift: float = 0  # the latest probe's agreement
    unprobed: float = 0  # images since then
    pause: float = 0  # images until the next
    suspicions: float = 0  # probes in a row that were, together, above SHIFTED
    suspected: float = 0  # the sum of their agreements
    suspected_variance: float = 0
    steps: float = 0  # since the shift was found
    agreement: float = 0  # a running mean, at the adapted weights
    top_share: float = 0  # the most of a batch's statistics that is tried
    share: float = 0  # that was used for the latest batch
    lead: float = 0  # a running sum of the adapted model's confidence less the source's
    is_trusted: bool = False  # whether the adapted model predicts


class Vigil(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.beliefs = Beliefs()

    def wants_probe(self, images: int) -> bool:
        now = self.beliefs
        now.unprobed += images
        is_alarmed = now.agreement > SHIFTED and now.unprobed >= _PAUSE_ALARMED
        return is_alarmed or now.unprobed >= now.pause

    def note(self, probe: Agreement, images: int) -> None:
        """It takes evidence to change either belief, so a stream that says little changes none."""
        now = self.beliefs
        has_halved = probe.mean < now.shift / 2
        now.shift, now.unprobed = probe.mean, 0
        if now.is_shifted:
            now.pause = _PAUSE_FADING if has_halved else _PAUSE_SHIFTED
            # Predictions that have collapsed to two or three classes can disagree strongly.
            if probe.mean + probe.error < _CLEAN and probe.mean > -_PLAINLY_SHIFTED:
                self.beliefs = Beliefs(shift=probe.mean)
            return
        count, total = now.suspicions + 1, now.suspected + probe.mean
        variance = now.suspected_variance + probe.error**2
        is_sure = (total - 2 * math.sqrt(variance)) / count > SHIFTED
        if is_sure or probe.mean > max(_PLAINLY_SHIFTED, probe.error):
            self.beliefs = Beliefs(True, probe.mean, pause=_PAUSE_SHIFTED)
        elif total / count > SHIFTED and count < 4:  # the next batch may settle it
            now.suspicions, now.suspected, now.suspected_variance = count, total, variance
            now.pause = 0
        else:
            self.beliefs = Beliefs(shift=probe.mean, pause=min(now.pause + images, _PAUSE_CLEAN))

    def get_extra_state(self) -> Tensor:
        return torch.tensor(astuple(self.beliefs), dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        self.beliefs = Beliefs(*state.tolist())
