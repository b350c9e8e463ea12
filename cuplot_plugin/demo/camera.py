"""The demo's story: a camera drifts, we see it, we win accuracy back, and the camera recovers."""

from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from cuplot_plugin import adapt
from cuplot_plugin.base.status import Status

DRIFT_BEGINS, RESTART, DRIFT_ENDS, FRAMES = 320, 800, 1120, 1600
BATCH_SIZE = 8
_DIMMED = torch.tensor([0.3, 0.24, 0.15]).view(3, 1, 1)  # The lamp is failing, and turns orange.
_FADING = 24  # It takes so many frames to fade.
_SENSOR_NOISE = 0.02


@dataclass(frozen=True)
class Recording:
    frames: Tensor
    labels: Tensor
    unadapted: Tensor  # These two are the predicted classes.
    served: Tensor
    statuses: list[Status]  # There is one for each batch.

    def alarm(self) -> tuple[int, int]:
        """Return the frames at which the alarm was first raised, and at which it last ended."""
        raised = [status.seen for status in self.statuses if status.drifted]
        return raised[0], raised[-1] + BATCH_SIZE

    def accuracies(self, start: int, end: int) -> tuple[float, float]:
        """Return the unadapted and the served accuracy on these frames."""
        unadapted, served = (
            float((classes == self.labels)[start:end].float().mean())
            for classes in (self.unadapted, self.served)
        )
        return unadapted, served


def record_camera(
    model: nn.Module, scenes: tuple[Tensor, Tensor], usual: tuple[Tensor, Tensor], state: Path
) -> Recording:
    """Serve the camera's frames. `scenes` and `usual` are images with their labels."""
    generator = torch.Generator().manual_seed(0)
    shown = torch.randint(len(scenes[0]), (FRAMES,), generator=generator)
    frames, labels = _as_filmed(scenes[0][shown], generator), scenes[1][shown]
    with torch.no_grad():
        unadapted = torch.cat([model(batch).argmax(1) for batch in frames.split(BATCH_SIZE)])
    tta, served, statuses = adapt(model, reference_images=usual), [], []
    for batch in frames.split(BATCH_SIZE):
        served.append(tta(batch).argmax(1))
        statuses.append(tta.status())
        if tta.status().seen == RESTART:
            save_file(tta.state_dict(), state)
            tta = adapt(tta.unwrap())
            tta.load_state_dict(load_file(state))
    tta.unwrap()
    return Recording(frames, labels, unadapted, torch.cat(served), statuses)


def tell_story(recording: Recording) -> list[str]:
    raised, ended = recording.alarm()
    in_drift = recording.statuses[DRIFT_ENDS // BATCH_SIZE - 1]
    restarted = recording.statuses[RESTART // BATCH_SIZE]
    before, _ = recording.accuracies(0, DRIFT_BEGINS)
    unadapted, served = recording.accuracies(DRIFT_BEGINS, DRIFT_ENDS)
    changed = int((recording.served != recording.unadapted)[DRIFT_ENDS:].sum())
    return [
        f"A camera reads digits with {before:.0%} accuracy. At frame {DRIFT_BEGINS} its lamp "
        f"fails, and the unadapted model falls to {unadapted:.0%}.",
        f"The alarm is raised {raised - DRIFT_BEGINS} frames later: {', '.join(in_drift.changes)}.",
        f"Adapting wins it back to {served:.0%}. With no labels, the status estimates "
        f"{in_drift.source_accuracy:.0%} unadapted and {in_drift.adapted_accuracy:.0%} adapted.",
        f"At frame {RESTART} the service restarts from its saved state. One batch later it has "
        f"seen {restarted.seen} frames, and drifted is {restarted.drifted}.",
        f"At frame {DRIFT_ENDS} the lamp is replaced, and the alarm ends {ended - DRIFT_ENDS} "
        f"frames later. Of the {FRAMES - DRIFT_ENDS} answers since the repair, {changed} differ "
        "from the original model's.",
    ]


def _as_filmed(scenes: Tensor, generator: torch.Generator) -> Tensor:
    times = torch.arange(len(scenes)).view(-1, 1, 1, 1)
    fault = ((times - DRIFT_BEGINS) / _FADING).clamp(0, 1) * (times < DRIFT_ENDS)
    noise = _SENSOR_NOISE * torch.randn(scenes.shape, generator=generator)
    return scenes.lerp(scenes * _DIMMED + noise, fault).clamp(0, 1)
