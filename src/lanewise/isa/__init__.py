"""Instruction sets, one file each."""

from lanewise.isa.base import Dot, Isa, Tile
from lanewise.isa.detection import available

__all__ = ["Dot", "Isa", "Tile", "available"]
