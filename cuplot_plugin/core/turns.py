"""Calls to a method take turns, and one that fails leaves no trace."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from threading import RLock
from typing import Any

from torch import Tensor

from cuplot_plugin.base.errors import InputError


class Turns:
    def __init__(self) -> None:
        self._lock, self.have_ended = RLock(), False

    def __enter__(self) -> None:
        self._lock.acquire()
        if self.have_ended:
            self._lock.release()
            raise InputError("unwrap() has given this method's model back. Call adapt again.")

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[Any, ...]:
        return Turns, (), {"have_ended": self.have_ended}  # a copy has a lock of its own


@contextmanager
def undone_on_failure(
    state: Mapping[str, Any], fixed: Collection[Tensor], restore: Callable[[dict[str, Any]], Any]
) -> Iterator[None]:
    """`state` has the live tensors. All but the `fixed` are copied."""
    before = {
        key: value.detach().clone() if isinstance(value, Tensor) and value not in fixed else value
        for key, value in state.items()
    }
    try:
        yield
    except BaseException:
        restore(before)
        raise
