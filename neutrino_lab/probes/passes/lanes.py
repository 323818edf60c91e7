"""The lanes that run a fragment together, and what they can ask of each other."""

from functools import cached_property

from neutrino_lab.probes.builder import Builder, u32
from neutrino_lab.probes.ir import TRUE, Const, Value, wrap
from neutrino_lab.probes.schema import Type


class Lanes:
    """Each property is computed where it is first used, so first use it outside a `rarely`."""

    def __init__(self, emit: Builder, warp_size: int, converged: bool) -> None:
        self.emit = emit
        self.warp_size = warp_size
        self.converged = converged
        self.everyone = wrap(-1, Type(f"u{warp_size}"))

    @cached_property
    def members(self) -> Value:
        return self.everyone if self.converged else self.emit.op("active", self.everyone.type)

    @cached_property
    def lane(self) -> Value:
        return self.emit.op("lane", Type.U32)

    @cached_property
    def leader(self) -> Value:
        return self.lowest(self.members)

    @cached_property
    def is_leader(self) -> Value:
        return self.emit.binary("eq", self.lane, self.leader)

    def lowest(self, mask: Value) -> Value:
        if mask == self.everyone:
            return u32(0)
        lowest_bit = self.emit.binary("and", mask, self.emit.op("neg", mask.type, mask))
        return self.emit.op("top_bit", Type.U32, lowest_bit)

    def count(self, mask: Value) -> Value:
        if isinstance(mask, Const):
            return u32(int(mask.value).bit_count())
        return self.emit.op("popcount", Type.U32, mask)

    def ballot(self, condition: Value) -> Value:
        if condition == TRUE:
            return self.members
        return self.emit.op("ballot", self.everyone.type, condition, self.members)

    def all(self, condition: Value) -> Value:
        return self._vote("all", condition)

    def any(self, condition: Value) -> Value:
        return self._vote("any", condition)

    def shuffle(self, word: Value, lane: Value) -> Value:
        if isinstance(word, Const):
            return word
        return self.emit.op("shuffle", Type.U32, word, lane, self.members)

    def _vote(self, name: str, condition: Value) -> Value:
        if isinstance(condition, Const):
            return condition
        return self.emit.op(name, Type.PRED, condition, self.members)
