"""One rule per layer type. Private.

A rule serves one torch function. It takes that function's own arguments and returns a `Layer`, or
None for a call that it does not cover. It says what a per-sample gradient is, and computes none.
"""
