"""Making the subclasses of `with_curriculum`, in a way that lets pickle find them again."""

import copyreg
from collections.abc import Callable
from functools import cache
from typing import Any

SUFFIX = "_curriculum"


def hooked_class(
    hook: Callable[[Any], Any], original: type, mixins: tuple[type, ...] = (), **keywords: Any
) -> type[Any]:
    """Return a new subclass. It is unpickled as `hook(original)`, which must return it again."""
    members = {"_made_by": (hook, (original,)), "__module__": original.__module__}
    make = _metaclass(type(original))
    return make(original.__name__ + SUFFIX, (*mixins, original), members, **keywords)


@cache
def _metaclass(base: type) -> Any:
    metaclass = type("Hooked", (base,), {})
    copyreg.pickle(metaclass, lambda kind: vars(kind).get("_made_by", kind.__qualname__))
    return metaclass
