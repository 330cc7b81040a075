"""`lanewise.info`."""

from dataclasses import dataclass

from lanewise.isa import available
from lanewise.jit import disk_cache
from lanewise.jit.routine import compiled
from lanewise.runtime.context import current_settings
from lanewise.runtime.cpu import CacheSizes, cache_sizes

_NO_FOLDER = "memory only; set LANEWISE_CACHE_DIR to a folder that only you can write to"


@dataclass(frozen=True, repr=False)
class Info:
    isa: str
    available_isas: tuple[str, ...]
    threads: int
    cache_sizes: CacheSizes
    kernels_compiled: int
    kernel_folder: str | None

    def __repr__(self) -> str:
        l1, l2, last = (f"{size >> 10:,} KiB" for size in self.cache_sizes)
        return (
            f"instruction set   {self.isa}\n"
            f"available         {', '.join(self.available_isas)}\n"
            f"threads           {self.threads}\n"
            f"caches            L1 {l1}, L2 {l2}, last level {last}\n"
            f"kernels compiled  {self.kernels_compiled}\n"
            f"kernels kept in   {self.kernel_folder or _NO_FOLDER}"
        )


def info() -> Info:
    """What calls made here would run on, and how many kernels this process has compiled."""
    settings = current_settings()
    folder = disk_cache.folder()
    return Info(
        settings.isa.name,
        tuple(available()),
        settings.threads,
        cache_sizes(),
        len(compiled),
        str(folder) if folder else None,
    )
