"""Per-sample gradients g_i of any model, and their distances ‖G − g_i‖₁ from the batch's G.

Start at `distance.py`. A `Tape` records the forward pass. In one backward pass, each layer's rule
describes its g_i as one of the `forms`, and a back end reduces that to distances without holding
all the g_i. Parameters that no rule fits take the `slow_path`. The package is private.
"""
