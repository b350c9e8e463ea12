import numpy as np

from cuplot_plugin.storage.results import TRACE


def test_junk_does_not_count_against_pseudo_labels(run):
    record, folder, _ = run("cuplot", "CORRUPTION.JUNK 0.5")
    scored = sum(domain["samples"] for domain in record["domains"])
    assert np.load(folder / TRACE)["stage_samples"].sum() == scored
