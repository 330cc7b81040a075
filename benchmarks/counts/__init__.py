"""Figures that are counted and not timed, and so are the same on every machine."""
