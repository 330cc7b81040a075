"""Statistics of a trailing window."""
