"""What the compiler must know about a processor."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    architecture: str
    cpu: str
    features: str = ""
    masked_bits: tuple[int, ...] = ()
    """The element widths that the processor loads and stores under a mask."""
    tuned_for: str = ""
    """The processor that instructions are ordered for, if not LLVM's default."""
    triple: str | None = None
    """Set only to cross-compile; otherwise the code is for this process."""
