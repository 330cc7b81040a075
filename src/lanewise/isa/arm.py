"""Plain vector code on AArch64. It is the `portable` instruction set there."""

from lanewise.isa.base import Isa
from lanewise.jit import Target, Value, constant, i32, i64, intrinsic

_FULL_SYSTEM = 15


class Arm(Isa):
    name = "portable"
    # By default LLVM schedules for an in-order core, and hoists loads until sums spill.
    target = Target("aarch64", "generic", tuned_for="neoverse-v2")
    requires: tuple[str, ...] = ("ASIMD",)
    registers = 32

    def pause(self) -> None:
        # `yield` does nothing on a core with one hardware thread, while `isb` waits some tens of cycles.
        intrinsic("llvm.aarch64.isb", None, constant(i32, _FULL_SYSTEM))

    def float_mode(self) -> Value:
        return intrinsic("llvm.aarch64.get.fpcr", i64)

    def set_float_mode(self, mode: Value) -> None:
        intrinsic("llvm.aarch64.set.fpcr", None, mode)
