"""Which instruction sets this processor can run."""

import platform
from functools import cache

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from lanewise.isa.avx import Avx
from lanewise.isa.avx2 import Avx2
from lanewise.isa.avx512 import Avx512
from lanewise.isa.avx512vnni import Avx512Vnni
from lanewise.isa.base import Isa
from lanewise.isa.x86 import X86
from lanewise.jit import Target


class Generic(Isa):
    """`portable` on an architecture that has no file here."""

    name = "portable"
    target = Target("other", "generic")


BY_ARCHITECTURE: dict[str, tuple[Isa, ...]] = {
    "x86_64": (X86(), Avx(), Avx2(), Avx512(), Avx512Vnni()),
}
"""Slowest first."""

_ALIASES = {"amd64": "x86_64", "arm64": "aarch64"}


@cache
def available() -> dict[str, Isa]:
    """By name, slowest first. NumPy's detection also checks that the system saves the wide registers."""
    machine = platform.machine().lower()
    candidates = BY_ARCHITECTURE.get(_ALIASES.get(machine, machine), (Generic(),))
    return {isa.name: isa for isa in candidates if all(map(__cpu_features__.get, isa.requires))}
