"""`with_curriculum`, which gives CUPLOT's stages to our classes and to the host benchmark's."""

from typing import Any, cast

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.core.adapter import Adapter
from cuplot_plugin.core.registry import add_curriculum


def with_curriculum(method: type) -> type[Any]:
    """Return a subclass that learns each batch in CUPLOT's stages, and is otherwise the same.

    Args:
        method: A subclass of `cuplot_plugin.Method`, or of the host benchmark's `TTAMethod`. The
            result also takes the CURRICULUM keys in lower case, such as `stages`.

    Example:
        >>> class Tent(Method):
        ...     def loss_calculation(self, stage):
        ...         return blocks.entropy(stage.logits[stage.admitted]).mean()
        >>> tta = adapt(model, with_curriculum(Tent), stages=2)
    """
    if not isinstance(method, type):
        raise InputError(f"with_curriculum got a {type(method).__name__}. Pass the class itself.")
    if issubclass(method, Adapter):
        return add_curriculum(method)
    from cuplot_plugin.host.hook import hook_host_class

    return hook_host_class(cast(Any, method))
