"""Emit IR for a wave. What an NVIDIA thread reads from special registers, a wave must keep."""

from collections.abc import Sequence

from neutrino_lab.engine.amd.descriptor import (
    BLOCK_IDS,
    KERNARG,
    THREAD_AXIS_BITS,
    WAVE_SIZE,
    Descriptor,
)
from neutrino_lab.engine.amd.opaque import translate
from neutrino_lab.probes.builder import Builder, u32
from neutrino_lab.probes.ir import TRUE, Const, Reg, Value
from neutrino_lab.probes.schema import Type

ARGUMENTS = Reg("arguments", Type.U64, "state")
BLOCK = Reg("block", Type.U32, "state")
FIRST_THREAD = Reg("first_thread", Type.U32, "state")

#: The 32-bit words that start the extra argument. Those that the passes read follow.
_LAUNCH = ("grid_x", "grid_y", "block_x", "block_y", "block_z", "tick_ns")
LAUNCH_BYTES = 4 * len(_LAUNCH)
# The operands of s_getreg: a register's number, a field's first bit, and its width.
_CU, _XCC = (4, 8, 4), (20, 0, 4)
_UNIT_FIELDS = {"gfx90a": (_CU, (4, 13, 3)), "gfx942": (_CU, (4, 13, 2), _XCC)}


class WaveBuilder(Builder):
    """Fragments run in all 64 lanes, and take the kernel's EXEC as a condition."""

    def __init__(self, descriptor: Descriptor, processor: str) -> None:
        super().__init__()
        self._descriptor, self._processor = descriptor, processor
        self._masks: dict[Value, Value] = {}
        self._threads: set[Value] = set()

    def enter(self) -> None:
        """Set the state from the registers that a wave starts with."""
        held = self._descriptor.first_registers(probed=True)
        self.assign(ARGUMENTS, self.kernel([f"s{held.index((KERNARG, word))}" for word in (0, 1)]))
        ids = [self.kernel([f"s{held.index((name, 0))}"]) for name in BLOCK_IDS]
        self.assign(BLOCK, self._linear(ids, "grid"))
        packed = self.op("shuffle", Type.U32, self.kernel(["v0"]), u32(0))
        shifted = (self.binary("shr", packed, THREAD_AXIS_BITS * axis) for axis in range(3))
        ids = [self.binary("and", each, (1 << THREAD_AXIS_BITS) - 1) for each in shifted]
        self.assign(FIRST_THREAD, self._linear(ids, "block"))

    def kernel(self, names: Sequence[str]) -> Value:
        return self.join(
            [self.op("mov", Type.U32, Reg(name, Type.U32, "kernel")) for name in names]
        )

    def join(self, words: Sequence[Value]) -> Value:
        if len(words) == 1:
            return words[0]
        low, high = (self.cast(word, Type.U64) for word in words)
        return self.binary("or", low, self.binary("shl", high, 32))

    def running(self) -> Value:
        """Whether the kernel's EXEC has this lane."""
        mask = self.kernel(["exec_lo", "exec_hi"])
        self._masks[holds := self.op("in_mask", Type.PRED, mask)] = mask
        return holds

    def exists(self) -> Value:
        """Whether the block has a thread for this lane."""
        return self.binary("lt", self.op("thread", Type.U32), self.op("block_threads", Type.U32))

    def op(self, name: str, result: Type, *args: Value, guard: Value = TRUE, text: str = "") -> Reg:
        value = translate(self, text, result, args) if text else self._derived(name, result, args)
        if value is None:
            return super().op(name, result, *args, guard=guard)
        copy = super().op("mov", result, value)
        if name == "thread":
            self._threads.add(copy)
        return copy

    def _derived(self, name: str, result: Type, args: Sequence[Value]) -> Value | None:
        match name, args:
            case "block", _:
                return BLOCK
            case "thread", _:
                return self.add(FIRST_THREAD, self.op("lane", Type.U32))
            case "shr", [thread, Const(count)] if thread in self._threads:
                is_shared = 1 << int(count) >= WAVE_SIZE
                return self.binary("shr", FIRST_THREAD, int(count)) if is_shared else None
            case "block_threads", _:
                x, y, z = (self._launch(f"block_{axis}") for axis in "xyz")
                return self.binary("mul", self.binary("mul", x, y), z)
            case "argument", [Const(offset)]:
                return self._argument(LAUNCH_BYTES + int(offset), result)
            case "time", _:
                period = self.cast(self._launch("tick_ns"), Type.U64)
                return self.binary("mul", self.op("ticks", Type.U64), period)
            case "sm", _:
                return self._compute_unit()
            case "ballot", [condition, _]:
                return self._masks.get(condition)
            case "any", [condition, members]:
                return self.binary("ne", self.op("ballot", Type.U64, condition, members), 0)
            case "all", [condition, members]:
                return self.binary("eq", self.op("ballot", Type.U64, condition, members), members)
        return None

    def _compute_unit(self) -> Value:
        """As HIP's `__smid` numbers it."""
        number: Value = u32(0)
        for register, first, width in reversed(_UNIT_FIELDS[self._processor]):
            field = self.op("hardware", Type.U32, u32(register | first << 6 | width - 1 << 11))
            number = self.add(self.binary("shl", number, width), field)
        return number

    def _linear(self, ids: Sequence[Value], shape: str) -> Value:
        x, y, z = ids
        row = self.add(self.binary("mul", z, self._launch(f"{shape}_y")), y)
        return self.add(self.binary("mul", row, self._launch(f"{shape}_x")), x)

    def _launch(self, name: str) -> Value:
        return self._argument(4 * _LAUNCH.index(name), Type.U32)

    def _argument(self, offset: int, kind: Type) -> Value:
        return self.op("load", kind, ARGUMENTS, u32(self._descriptor.argument_offset + offset))
