"""Saving a state between batches, so that a run or a training can continue after it is killed."""

import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from cuplot_plugin.storage.files import remove_leftovers
from cuplot_plugin.storage.tensor_files import write_tensors

SAVE_EVERY_SECONDS = 45.0  # With one more batch and the saving itself, under a minute is lost.
State = tuple[Mapping[str, Tensor], Mapping[str, Any]]  # These are a file's tensors and its note.


class Checkpointer:
    """Inside its `with` block, a signal to stop waits until the batch is done and is saved."""

    def __init__(self, path: Path, get_state: Callable[[], State]) -> None:
        self._path, self._get_state = path, get_state
        self._earlier_handlers: dict[int, Any] = {}
        self._pending_signal: int | None = None

    def __enter__(self) -> Self:
        remove_leftovers(self._path)
        self._saved_at = time.monotonic()
        if threading.current_thread() is threading.main_thread():
            numbers = [signal.SIGINT, signal.SIGTERM]
            # submitit requeues a job on this signal, which comes shortly before its time is up.
            if hasattr(signal, "SIGUSR2") and callable(signal.getsignal(signal.SIGUSR2)):
                numbers.append(signal.SIGUSR2)
            self._earlier_handlers = {n: signal.signal(n, self._defer) for n in numbers}
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        for number, handler in self._earlier_handlers.items():
            signal.signal(number, handler)
        if error_type is None:
            self._obey_signal()

    def save(self) -> None:
        """Write the state, and then stop if a signal has asked for that."""
        self._saved_at = time.monotonic()
        write_tensors(self._path, *self._get_state())
        self._obey_signal()

    def between_batches(self, batches: Iterator[Any]) -> Iterator[Any]:
        """Yield the batches, and save before any of them if that is due."""
        while True:
            if self._pending_signal or time.monotonic() - self._saved_at > SAVE_EVERY_SECONDS:
                self.save()
            try:
                batch = next(batches, None)
            except Exception:
                if self._pending_signal:  # It has killed the loader's workers as we waited.
                    self.save()
                raise
            if batch is None:
                return
            yield batch

    def _defer(self, number: int, frame: object) -> None:
        if self._pending_signal == number == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait.
        if self._pending_signal in (None, signal.SIGTERM):  # At a pre-emption, the requeue wins.
            self._pending_signal = number
        if hasattr(signal, "SIGCHLD"):  # If a worker died, torch's handler would raise in mid-step.
            handler = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            self._earlier_handlers.setdefault(signal.SIGCHLD, handler)

    def _obey_signal(self) -> None:
        number, self._pending_signal = self._pending_signal, None
        if number == signal.SIGINT:
            raise KeyboardInterrupt
        if number == signal.SIGTERM:
            raise SystemExit(128 + number)
        if number:
            self._earlier_handlers[number](number, None)
