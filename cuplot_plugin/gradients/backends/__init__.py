"""Each back end turns a description of per-sample gradients into the distances ‖G − g_i‖₁."""
