"""Drawing the camera's story: its frames, the drift score, and the accuracy."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from cuplot_plugin.demo.camera import DRIFT_BEGINS, DRIFT_ENDS, FRAMES, RESTART, Recording

_SHOWN, _SMOOTHED = 20, 64  # frames
_UNADAPTED, _SERVED, _ALARM = "#d55e00", "#0072b2", "#cc79a7"


def draw_story(recording: Recording) -> Figure:
    figure = Figure((10, 6.2), layout="constrained")
    frames, drift, accuracy = figure.subplots(3, sharex=True, height_ratios=(1.5, 2.4, 4))
    _draw_frames(frames, recording)
    _draw_drift(drift, recording)
    _draw_accuracy(accuracy, recording)
    for axes in (drift, accuracy):
        axes.axvspan(*recording.alarm(), color=_ALARM, alpha=0.12, linewidth=0)
        axes.axvline(RESTART, color="0.5", linewidth=1, linestyle=":")
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _draw_frames(axes: Any, recording: Recording) -> None:
    width = FRAMES // _SHOWN
    for at in range(width // 2, FRAMES, width):
        extent = at - 0.47 * width, at + 0.47 * width, 1, 2
        axes.imshow(recording.frames[at].permute(1, 2, 0), extent=extent, aspect="auto")
        for height, classes in ((0.7, recording.unadapted), (0.25, recording.served)):
            is_right = classes[at] == recording.labels[at]
            text = f"{classes[at]}" if is_right else f"{classes[at]} ✗"
            axes.text(
                at, height, text, ha="center", va="center", color="0.1" if is_right else "red"
            )
    axes.set(xlim=(0, FRAMES), ylim=(0, 2))
    axes.set_yticks([0.25, 0.7, 1.5], ["Served", "Unadapted", "Frame"])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    for at, text in (
        (0, "The camera works"),
        (DRIFT_BEGINS, "Its lamp fails"),
        (DRIFT_ENDS, "It recovers"),
    ):
        axes.text(at + 2, 2.1, text, fontweight="bold")


def _draw_drift(axes: Any, recording: Recording) -> None:
    tested = [status for status in recording.statuses if status.drift_score]
    axes.plot([s.seen for s in tested], [s.drift_score for s in tested], color="0.2")
    axes.axhline(1, color=_ALARM, linestyle="--")
    axes.set(ylabel="Drift score", yscale="log")
    changes = next(status.changes for status in reversed(tested) if status.seen <= RESTART)
    axes.text(recording.alarm()[0] + 30, 1.3, f"Alarm: {', '.join(changes)}")
    axes.text(RESTART + 8, 0.06, "Restart", color="0.35", transform=axes.get_xaxis_transform())


def _draw_accuracy(axes: Any, recording: Recording) -> None:
    statuses = recording.statuses
    for name, colour, classes, field in (
        ("Unadapted", _UNADAPTED, recording.unadapted, "source_accuracy"),
        ("Served", _SERVED, recording.served, "adapted_accuracy"),
    ):
        axes.plot(*_running_accuracy(classes == recording.labels), color=colour, label=name)
        estimates = [100 * getattr(status, field) for status in statuses]
        style = {"color": colour, "linestyle": "--", "linewidth": 1}
        axes.plot([s.seen for s in statuses], estimates, label="... estimated", **style)
    axes.set(xlabel="Frame", ylabel="Accuracy, %", ylim=(0, 103))
    axes.legend(loc="lower left", frameon=False)


def _running_accuracy(is_right: Tensor) -> tuple[Any, Any]:
    means = np.convolve(is_right.float().numpy(), np.ones(_SMOOTHED) / _SMOOTHED, "valid")
    return np.arange(_SMOOTHED, len(is_right) + 1), 100 * means
