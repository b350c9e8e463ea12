"""Watching a served model without labels. docs/monitoring.md describes it.

`monitor` is what a session calls for each batch. It asks `drift` whether the images have changed,
and `comparison` how the method's answers compare with the unadapted model's.
"""
