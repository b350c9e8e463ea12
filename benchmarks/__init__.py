"""Scripts behind the docs' figures. Run one as `python -m benchmarks.NAME`."""
