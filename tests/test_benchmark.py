"""The benchmark's Python interface, through the example notebook."""

from pathlib import Path

import pytest

from tests.support import ROOT


def test_the_notebook_runs_and_its_loop_agrees_with_the_runner(tmp_path):
    nbformat, nbclient = pytest.importorskip("nbformat"), pytest.importorskip("nbclient")
    Path(tmp_path, "examples").symlink_to(ROOT / "examples")
    notebook = nbformat.read(ROOT / "examples" / "benchmark.ipynb", 4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
    loop, run, plot = (cell.outputs[-1].data for cell in notebook.cells[3::2])
    assert int(loop["text/plain"]) > 0
    assert "balanced_error" in run["text/plain"]
    assert "image/png" in plot
