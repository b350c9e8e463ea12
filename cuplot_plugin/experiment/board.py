"""Writing a run's curves as TensorBoard's event files. A step is an image of the stream."""

import logging
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Any

from cuplot_plugin.base.status import BatchResult
from cuplot_plugin.experiment.metrics import Metrics

_logger = logging.getLogger(__name__)


class Board:
    """Writes nothing unless it is wanted, and tensorboard is installed."""

    def __init__(self, folder: Path, images_done: int, is_wanted: bool) -> None:
        self._writer: Any = None
        self._lacks_package = is_wanted and not find_spec("tensorboard")
        if not is_wanted or self._lacks_package:
            return
        from torch.utils.tensorboard import SummaryWriter

        for earlier in () if images_done else folder.glob("events.out.tfevents.*"):
            earlier.unlink()
        # A killed run may have written more than it had saved, and TensorBoard drops that.
        self._writer = SummaryWriter(
            str(folder), purge_step=images_done + 1 if images_done else None
        )

    def add(self, name: str, value: float, step: int) -> None:
        if self._writer:
            self._writer.add_scalar(name, value, step)

    def add_batch(self, step: int, metrics: Metrics, segment: int, result: BatchResult) -> None:
        if result.scalars and self._lacks_package:
            self._lacks_package = False
            _logger.warning('To see what the method logs, run pip install ".[tensorboard]".')
        if not self._writer:
            return
        for name, counts in (
            ("batch", metrics.batches[metrics.position - 1, 1:3]),
            ("domain", metrics.counts[segment].sum(0)[:2]),
            ("running", metrics.counts.sum((0, 1))[:2]),
        ):
            samples, errors = counts.tolist()
            if samples:
                self.add(f"error/{name}", 100 * errors / samples, step)
        for name, values in result.scalars.items():
            self.add(f"method/{name}", fmean(map(float, values)), step)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
