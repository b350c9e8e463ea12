"""The hook for a `Method`. Each runs the stage loop already, with one stage."""

from functools import cache

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.hooked import hooked_class
from cuplot_plugin.core.adapter import Adapter, traits_of
from cuplot_plugin.core.method import Method


def refusal(method: type[Adapter]) -> str | None:
    """Why the method cannot be hooked, if it cannot."""
    if not issubclass(method, Method):
        return "takes no gradient steps, so there is nothing to put in stages. Use it as it is."
    if traits_of(method).staged:
        return "has a curriculum already. Use it as it is."
    if method.loss_calculation is Method.loss_calculation:
        return "has no loss_calculation(self, stage). Add one, for the loss on stage.admitted."
    for name in ("forward_and_adapt", "take_steps"):
        if getattr(method, name) is not getattr(Method, name):
            return (
                f"overrides {name}, which is where the stages run. Move the loss to "
                "loss_calculation, and the rest to begin_batch and end_batch."
            )
    return None


@cache
def staged(method: type[Adapter]) -> type[Adapter]:
    if reason := refusal(method):
        raise InputError(f"{method.__name__} {reason}")
    return hooked_class(staged, method, staged=True)
