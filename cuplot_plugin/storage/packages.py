"""The versions of the libraries that a run has used, for its record."""

import sys
from importlib import metadata
from pathlib import Path

_MODULES = {
    "torch": "torch",
    "torchvision": "torchvision",
    "numpy": "numpy",
    "pillow": "PIL",
    "timm": "timm",
}


def imported_versions() -> dict[str, str]:
    """Return the version of each library that affects results and has been imported.

    The modules themselves are asked, because the installed metadata may describe another copy
    of a package, which the imported one shadows.
    """
    versions = {
        package: str(sys.modules[module].__version__)
        for package, module in _MODULES.items()
        if sys.modules.get(module)
    }
    # robustbench states no version itself, so only the metadata beside its files counts.
    if zoo := sys.modules.get("robustbench.model_zoo"):
        site_packages = Path(zoo.__path__[0]).parents[1]
        for distribution in metadata.distributions(name="robustbench", path=[str(site_packages)]):
            if distribution.read_text("METADATA"):  # A failed upgrade can leave an empty folder.
                versions["robustbench"] = distribution.version
    return versions
