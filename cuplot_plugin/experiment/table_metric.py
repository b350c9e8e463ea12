"""What a table's cells measure: the error, another metric of the record, or a user's function."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.base.user_code import as_input_error, load_member, names_a_file
from cuplot_plugin.experiment.scores import Predictions


@dataclass(frozen=True)
class Metric:
    """Rows hold its values in a form in which lower is better, and `shown` turns them back."""

    name: str
    title: str
    unit: str = "%"
    function: Callable[[Predictions], Any] | None = None  # This is set for a user's metric.

    @property
    def label(self) -> str:
        return f"{self.title}, {self.unit}" if self.unit else self.title

    @property
    def is_error(self) -> bool:
        return self.function is None and self.name in ("error", "accuracy")

    @property
    def higher_is_better(self) -> bool:
        return getattr(self.function, "higher_is_better", self.is_error and self.name == "accuracy")

    @property
    def decimals(self) -> int:
        return 2 if self.unit == "%" else 3

    def shown(self, value: float) -> float:
        if not self.higher_is_better:
            return value
        return 100 - value if self.is_error else -value

    def compute(self, predictions: Predictions) -> float | None:
        """Apply the user's function to one domain's arrays."""
        assert self.function is not None
        with as_input_error(f"The metric {self.name} fails", "Return one number from it."):
            try:
                value = float(self.function(predictions))
            except KeyError as error:
                if error.args != ("logits",):
                    raise
                raise InputError(
                    f"The metric {self.name} needs logits. Run with TEST.SAVE_LOGITS true."
                ) from error
        return (-value if self.higher_is_better else value) if math.isfinite(value) else None


ERROR = Metric("error", "error")
_METRICS = (
    ERROR,
    Metric("accuracy", "accuracy"),
    Metric("balanced_error", "balanced error"),
    Metric("ece", "calibration error"),
    Metric("nll", "negative log-likelihood", unit=""),
    Metric("clean_error", "error on clean images"),
)


def metric_named(name: str) -> Metric:
    """Return one of ours, or the function `path/file.py:name`."""
    if names_a_file(name):
        short_name = name.rpartition(":")[2]
        return Metric(short_name, short_name.replace("_", " "), "", load_member(name, "metric"))
    known = {metric.name: metric for metric in _METRICS}
    if name.lower() not in known:
        raise InputError(f"{unknown('metric', name, known)} One of yours is path/file.py:function.")
    return known[name.lower()]
