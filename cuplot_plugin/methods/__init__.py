"""The shipped methods, each in a file or a folder of its name. Importing this registers them."""

import pkgutil
from importlib import import_module

for _method in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_method.name}")
