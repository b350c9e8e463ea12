"""A package, so that robustbench's own top-level `tests` cannot shadow it."""
