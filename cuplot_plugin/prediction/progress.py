"""Telling the user of `cuplot predict` what drifted, what was learned, and what it was worth."""

import logging
from collections.abc import Sequence

from cuplot_plugin.base.status import Status
from cuplot_plugin.base.text import printable
from cuplot_plugin.core.adapter import traits_of
from cuplot_plugin.core.registry import method_class
from cuplot_plugin.experiment import log

_logger = logging.getLogger(__name__)


class DriftLog:
    """Logs where a drift begins and ends. Shuffled images have no `paths`, and get one line."""

    def __init__(self, paths: Sequence[str] | None) -> None:
        self._paths, self._has_drifted = paths, False

    def note(self, status: Status, latest_image: int) -> None:
        if bool(status.drifted) == self._has_drifted or (self._has_drifted and not self._paths):
            return
        self._has_drifted = not self._has_drifted
        where = f" by {printable(self._paths[latest_image])}" if self._paths else ""
        if self._has_drifted:
            _logger.warning(f"the images have drifted{where}: {', '.join(status.changes)}")
        else:
            _logger.info(f"the images are as usual again{where}")


def log_outcome(name: str, before: Status, after: Status) -> None:
    """Log what one call did. A loaded state brings the counts of the earlier calls with it."""
    log.log_unlearned(after.too_imbalanced - before.too_imbalanced)
    learned, seen = after.learned - before.learned, after.seen - before.seen
    shift = "" if after.shift is None else f"; their latest shift is {after.shift:.3f}"
    _logger.info(f"{name} learned from {learned} of {seen} images{shift}")
    if after.changed_share:
        _logger.info(f"it changes {after.changed_share:.0%} of the latest predictions")
    if after.source_accuracy is not None:
        _logger.info(
            f"estimated accuracy on the latest images: {after.source_accuracy:.0%} unadapted and "
            f"{after.adapted_accuracy:.0%} adapted, for {after.reference_accuracy:.0%} on the "
            "reference"
        )
    if learned:
        return
    traits = traits_of(method_class(name))
    if not traits.learns:
        why = "it never does"
    elif after.shift is not None:
        why = "it found no shift, or none that it could safely correct"
    elif traits.restores:
        why = "it needs --reference for so few classes"
    elif after.skipped > before.skipped:
        why = "none was fit to learn from"
    else:
        why = "it waits for more of them"
    _logger.warning(f"{name} learned nothing, as {why}")
