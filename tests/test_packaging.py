"""What the package imports, and what its wheel holds."""

import shutil
import subprocess
import sys
import zipfile

from tests.support import ROOT


def test_the_core_and_the_benchmarks_need_few_packages():
    code = (
        "import sys, cuplot_plugin.cli; print('torch' in sys.modules);"
        "from cuplot_plugin import *; print(*sys.modules);"
        "import benchmarks.score, benchmarks.methods; print(*sys.modules)"
    )
    lines = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).splitlines()
    assert lines[0] == "False"
    assert {"robustbench", "timm", "triton", "matplotlib", "yacs"}.isdisjoint(lines[1].split())
    assert {"robustbench", "yacs", "sklearn"}.isdisjoint(lines[2].split())


def test_the_wheel_has_every_module_and_config(tmp_path):
    for name in ("cuplot_plugin", "cfgs", "studies"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    code = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, capture_output=True)
    shipped = set(zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))).namelist())
    modules = {path.relative_to(ROOT).as_posix() for path in ROOT.glob("cuplot_plugin/**/*.py")}
    files = [*ROOT.glob("cfgs/**/*.yaml"), *ROOT.glob("studies/**/*.yaml")]
    names = [*(p.relative_to(ROOT).as_posix() for p in files), "py.typed", "report/page.html.jinja"]
    names.append("check/page.html.jinja")
    assert modules | {f"cuplot_plugin/{name}" for name in names} <= shipped
