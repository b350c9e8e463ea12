"""Corrections for a shift that need no gradients. docs/default.md describes them.

`spectrum` measures and filters images, `reference` says what usual inputs look like, and `router`
sorts the stream into domains. `alignment` moves BatchNorm's statistics, and `temporal` corrects the
outputs. `around` puts restoration and the temporal prior round any method.
"""
