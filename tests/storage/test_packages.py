import os
import sys

import numpy as np
import torch

from cuplot_plugin.storage.packages import library_versions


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


def test_a_library_that_states_no_version_has_that_of_the_copy_in_front(tmp_path, monkeypatch):
    (tmp_path / "robustbench").mkdir()
    (tmp_path / "robustbench" / "__init__.py").touch()
    (tmp_path / "robustbench-0.1.dist-info").mkdir()
    write_metadata(tmp_path / "shadowed", "robustbench", "0.3")
    monkeypatch.delitem(sys.modules, "robustbench", raising=False)
    monkeypatch.syspath_prepend(tmp_path / "shadowed")
    monkeypatch.syspath_prepend(tmp_path)
    assert "robustbench" not in library_versions()
    write_metadata(tmp_path, "robustbench", "0.2")
    os.utime(tmp_path, (1, 1))  # importlib caches a folder's listing by its timestamp.
    assert library_versions()["robustbench"] == "0.2"
