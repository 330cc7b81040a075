"""Settings, processor facts, and launching kernels on the thread pool."""

from lanewise.runtime.context import Context, Settings, current_settings, current_store
from lanewise.runtime.cpu import CacheSizes, cache_sizes, usable_cores
from lanewise.runtime.fingerprint import fingerprinter
from lanewise.runtime.kernel import Kernel, Task, kernel
from lanewise.runtime.plans import Plans
from lanewise.runtime.report import Info, info
from lanewise.runtime.scratch import aligned_empty

__all__ = [
    "CacheSizes",
    "Context",
    "Info",
    "Kernel",
    "Plans",
    "Settings",
    "Task",
    "aligned_empty",
    "cache_sizes",
    "current_settings",
    "current_store",
    "fingerprinter",
    "info",
    "kernel",
    "usable_cores",
]
