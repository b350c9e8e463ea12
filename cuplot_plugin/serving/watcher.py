"""Running the unadapted model beside a method, and feeding both sets of outputs to a monitor."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

from torch import Tensor

from cuplot_plugin.base.status import MONITOR_PREFIX, Status
from cuplot_plugin.core.adapter import Adapter
from cuplot_plugin.curriculum.batch import FiniteBatch
from cuplot_plugin.monitoring.monitor import Monitor
from cuplot_plugin.serving.source_model import SourceModel
from cuplot_plugin.shift.reference import Reference


class Watcher:
    """The steps of a session's calls that go through its monitor."""

    def __init__(self, method: Adapter, source: SourceModel, monitor: Monitor) -> None:
        self._method, self._source, self.monitor = method, source, monitor
        self._report: dict[str, Any] = {}
        self.refresh()

    def forward(self, batch: FiniteBatch) -> Tensor:
        """Adapt to a batch with finite samples, and return the logits that should be served."""
        method, reference = self._method, self._reference()
        with method.running_on(batch):
            source, features = self._source.outputs(batch.images, reference.detects_drift)

        def review(adapted: Tensor) -> Tensor:
            self.monitor.update(batch.images, source, features, adapted, reference)
            return source.to(adapted.dtype) if self.monitor.falls_back else adapted

        logits = method.forward_finite(batch, review, source).logits
        self._report = self.monitor.report(reference)
        return logits

    def status(self) -> Status:
        return replace(self._method.status(), **self._report)

    def load(self, state: Mapping[str, Any], prefix: str) -> None:
        """Take the monitor's entries of a session's state. Without any, start afresh."""
        prefix += MONITOR_PREFIX
        own = {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
        self.monitor.clear()
        self.monitor.load_state_dict(own, strict=bool(own))

    def refresh(self) -> None:
        """Bring the status up to date, after the state has been loaded or reset."""
        self.monitor.follow(self._reference())
        self._report = self.monitor.report(self._reference())

    @contextmanager
    def rolled_back_on_failure(self) -> Iterator[None]:
        state, report = self.monitor.state_dict(), self._report  # No tensor is changed in place.
        try:
            yield
        except BaseException:
            self.monitor.load_state_dict(state)
            self._report = report
            raise

    def _reference(self) -> Reference:
        return cast(Reference, self._method.get_reference())
