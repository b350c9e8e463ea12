import sys
from types import SimpleNamespace

import numpy as np
import torch

from cuplot_plugin.storage.packages import imported_versions


def write_metadata(folder, name, version):
    (info := folder / f"{name}-{version}.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")


def test_a_run_records_what_it_imported_whatever_else_is_installed(run, tmp_path, monkeypatch):
    for place in ("first", "last"):
        write_metadata(tmp_path / place, "numpy", "0.1")
        (tmp_path / place / "broken-1.0.dist-info").mkdir()
    monkeypatch.setattr(sys, "path", [str(tmp_path / "first"), *sys.path, str(tmp_path / "last")])
    versions = run("source")[0]["versions"]
    assert (versions["numpy"], versions["torch"]) == (np.__version__, torch.__version__)


def test_a_library_that_was_not_imported_is_left_out(monkeypatch):
    monkeypatch.delitem(sys.modules, "timm", raising=False)
    assert "timm" not in imported_versions()


def test_robustbenchs_version_is_that_of_the_imported_copy(tmp_path, monkeypatch):
    zoo = SimpleNamespace(__path__=[str(tmp_path / "robustbench" / "model_zoo")])
    monkeypatch.setitem(sys.modules, "robustbench.model_zoo", zoo)
    (tmp_path / "robustbench-0.1.dist-info").mkdir()
    assert "robustbench" not in imported_versions()
    write_metadata(tmp_path / "other", "robustbench", "0.2")
    zoo.__path__ = [str(tmp_path / "other" / "robustbench" / "model_zoo")]
    assert imported_versions()["robustbench"] == "0.2"
