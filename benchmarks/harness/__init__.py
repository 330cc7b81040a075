"""What a suite is written with."""

from benchmarks.harness.contest import Case, Contest, Contestant, Settings, as_numpy, close_to

__all__ = ["Case", "Contest", "Contestant", "Settings", "as_numpy", "close_to"]
