"""Benchmarks that need a GPU, and so are no part of `python -m benchmarks all`."""
