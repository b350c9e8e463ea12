"""Calls to a method take turns, and one that fails leaves no trace."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from threading import RLock
from typing import Any

from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.parts.bank import MemoryBank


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
    method: nn.Module, fixed: Collection[Tensor], restore: Callable[[dict[str, Any]], Any]
) -> Iterator[None]:
    """All of its state is copied, but for the `fixed` tensors and what a bank restores itself."""
    banks = [module for module in method.modules() if isinstance(module, MemoryBank)]
    spared = {*fixed, *(bank.features for bank in banks)}
    before = {
        key: value.detach().clone() if isinstance(value, Tensor) and value not in spared else value
        for key, value in nn.Module.state_dict(method, keep_vars=True).items()
    }
    try:
        with ExitStack() as journals:
            for bank in banks:
                journals.enter_context(bank.features_restored_on_failure())
            yield
    except BaseException:
        restore(before)
        raise
