"""Undoing a call that fails halfway."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from torch import Tensor, nn

from cuplot_plugin.base.modules import snapshot
from cuplot_plugin.blocks.bank import MemoryBank
from cuplot_plugin.core.adapter import Adapter


@contextmanager
def rolled_back_on_failure(method: Adapter, frozen_may_change: bool = False) -> Iterator[None]:
    """Restore the method's state and status if the block raises.

    This copies the state first. It leaves out the model's frozen parameters, and the features of
    memory banks, which keep a log of their own writes instead.
    """
    banks = [module for module in method.modules() if isinstance(module, MemoryBank)]
    not_copied: set[Tensor] = {bank.features for bank in banks}
    if not frozen_may_change:
        not_copied |= {p for p in method.model.parameters() if not p.requires_grad}
    # torch's own functions are used, since a subclass may have changed what its state_dict saves.
    state = snapshot(nn.Module.state_dict(method, keep_vars=True), not_copied)
    try:
        with ExitStack() as logs:
            for bank in banks:
                logs.enter_context(bank.restore_features_on_failure())
            yield
    except BaseException:
        nn.Module.load_state_dict(method, state)
        raise
