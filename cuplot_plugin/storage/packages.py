"""The versions of the libraries that affect a run, for its record."""

import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

_PACKAGES = ("torch", "torchvision", "numpy", "pillow", "timm", "robustbench")
_MODULE_NAMES = {"pillow": "PIL"}


def library_versions() -> dict[str, str]:
    """Return the version of the copy of each library that Python imports, if there is one."""
    versions = {package: _version(package) for package in _PACKAGES}
    return {package: version for package, version in versions.items() if version}


def _version(package: str) -> str | None:
    """Ask the module if it has been imported, and otherwise read the metadata beside its files.

    Metadata elsewhere on the path describes another copy, which this one shadows.
    """
    module = _MODULE_NAMES.get(package, package)
    if version := getattr(sys.modules.get(module), "__version__", None):
        return str(version)
    spec = find_spec(module)
    if spec is None or spec.origin is None:
        return None
    site_packages = Path(spec.origin).parents[1]
    for distribution in metadata.distributions(name=package, path=[str(site_packages)]):
        if distribution.read_text("METADATA"):  # A failed upgrade can leave an empty folder.
            return distribution.version
    return None
