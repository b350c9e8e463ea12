"""One file for each method. Importing the package registers them all."""

import pkgutil
from importlib import import_module

for _method in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_method.name}")
