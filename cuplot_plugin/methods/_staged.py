"""The hook for our own methods. They all run the stage loop already, with one stage."""

from functools import cache

from cuplot_plugin._errors import InputError
from cuplot_plugin.curriculum._options import Curriculum
from cuplot_plugin.methods._adapter import Adapter
from cuplot_plugin.methods._method import Method

SUFFIX = "_curriculum"


def refusal(method: type[Adapter]) -> str | None:
    """Why the method cannot be hooked, if it cannot."""
    if not issubclass(method, Method):
        return "takes no gradient steps, so there is nothing to put in stages. Use it as it is."
    if Curriculum in method._option_groups:
        return "has a curriculum already. Use it as it is."
    if method.loss_calculation is Method.loss_calculation:
        return "has no loss_calculation(self, stage). Add one, for the loss on stage.admitted."
    if method.forward_and_adapt is not Method.forward_and_adapt:
        return (
            "overrides forward_and_adapt, which is where the stages run. Move the loss to "
            "loss_calculation, and the rest to begin_batch and end_batch."
        )
    return None


@cache
def staged(method: type[Adapter]) -> type[Adapter]:
    if reason := refusal(method):
        raise InputError(f"{method.__name__} {reason}")
    members = {"_option_groups": (*method._option_groups, Curriculum), "__module__": __name__}
    return type(method.__name__ + SUFFIX, (method,), members)
