"""`with_curriculum`, for our classes and the host benchmark's."""

from typing import Any, cast

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.core.adapter import Adapter
from cuplot_plugin.core.staged import staged


def with_curriculum(method: type) -> type[Any]:
    """A subclass of `method` that learns each batch in CUPLOT's stages, and is otherwise the same.

    `method` is a subclass of `cuplot_plugin.Method`, or of the host benchmark's `TTAMethod`. The
    result also takes the CURRICULUM keys, in lower case, as keywords.
    """
    if not isinstance(method, type):
        raise InputError(f"with_curriculum got a {type(method).__name__}. Pass the class itself.")
    if issubclass(method, Adapter):
        return staged(method)
    from cuplot_plugin.host.hook import hook_host_class

    return hook_host_class(cast(Any, method))
