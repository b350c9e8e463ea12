"""The rules for per-sample gradients, with one file for each type of layer.

A rule serves one torch function. It takes that function's own arguments and returns a `Layer`, or
None for a call that it does not cover. It says what a per-sample gradient is, and computes none.
"""
