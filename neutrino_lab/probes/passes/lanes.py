"""The lanes that run a fragment together, and what they can ask of each other."""

import copy
import math
from collections.abc import Sequence

from neutrino_lab.probes.builder import Builder, u32
from neutrino_lab.probes.ir import TRUE, Const, Value, wrap
from neutrino_lab.probes.schema import Type


class Lanes:
    def __init__(self, emit: Builder, warp_size: int, converged: bool) -> None:
        self.emit, self.warp_size, self.converged = emit, warp_size, converged
        self.everyone = wrap(-1, Type(f"u{warp_size}"))
        self.members = self.everyone if converged else emit.op("active", self.everyone.type)
        self.lane: Value = emit.op("lane", Type.U32)
        self.is_leader = emit.binary("eq", self.lane if converged else self._below(), 0)

    def in_loop(self, zero: Value, *, stay_together: bool) -> "Lanes":
        """With a `zero` that may change for all it knows, the assembler hoists nothing.

        Only lanes that `stay_together`, with no others, can be asked again who they are.
        """
        lanes = copy.copy(self)
        lanes.lane = self.emit.binary("or", self.emit.op("lane", Type.U32), zero)
        if stay_together and not self.converged:
            lanes.members = self.emit.op("active", self.everyone.type)
        return lanes

    @property
    def leader(self) -> Value:
        return self.lowest(self.members)

    def lowest(self, mask: Value) -> Value:
        if mask == self.everyone:
            return u32(0)
        lowest_bit = self.emit.binary("and", mask, self.emit.op("neg", mask.type, mask))
        return self.emit.op("top_bit", Type.U32, lowest_bit)

    def rank(self) -> Value:
        """How many of the members are below this lane."""
        return self.lane if self.converged else self.count(self._below())

    def agree(self, words: Sequence[Value]) -> Value:
        """This holds in all lanes if they have the same one or two words, and else not in all."""
        emit = self.emit
        if emit.can_match:
            return emit.op("agree_pair" if words[1:] else "agree", Type.PRED, *words, self.members)
        leader = self.leader
        return emit.both(*(emit.binary("eq", each, self.shuffle(each, leader)) for each in words))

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

    def first(self, value: Value, mask: Value) -> Value:
        """In every lane, the value of the lowest lane of `mask`."""
        return self.move(value, self.lowest(mask))

    def move(self, value: Value, lane: Value) -> Value:
        """`shuffle`, for any type."""
        if isinstance(value, Const):
            return value
        emit, bits = self.emit, Type(f"u{value.type.bits}")
        low, *high = (emit.cast(self.shuffle(word, lane), bits) for word in emit.words(value))
        joined = emit.binary("or", low, emit.binary("shl", high[0], 32)) if high else low
        return (
            emit.op("bitcast", value.type, joined)
            if value.type.is_float
            else emit.cast(joined, value.type)
        )

    def reduce(self, name: str, value: Value, takes_part: Value) -> Value:
        """The `add`, `min` or `max` over the lanes that take part, in every lane."""
        emit, kind = self.emit, value.type
        total = emit.select(takes_part, value, _identity(name, kind))
        steps = range(self.warp_size.bit_length() - 1)
        if self.converged:
            for step in steps:
                total = emit.binary(
                    name, total, self.move(total, emit.binary("xor", self.lane, 1 << step))
                )
            return total
        # Some lanes are absent, so each links to the next that is here, and the links then double.
        above = emit.binary(
            "and", self.members, emit.binary("shl", wrap(-2, self.members.type), self.lane)
        )
        link = emit.select(emit.binary("eq", above, 0), self.warp_size, self.lowest(above))
        for _ in steps:
            is_linked = emit.binary("lt", link, self.warp_size)
            source = emit.select(is_linked, link, self.lane)
            total = emit.select(
                is_linked, emit.binary(name, total, self.move(total, source)), total
            )
            link = self.shuffle(link, source)
        return self.first(total, self.members)

    def _below(self) -> Value:
        return self.emit.binary("and", self.members, self.emit.op("lower_lanes", Type.U32))

    def _vote(self, name: str, condition: Value) -> Value:
        if isinstance(condition, Const):
            return condition
        return self.emit.op(name, Type.PRED, condition, self.members)


def _identity(name: str, kind: Type) -> Const:
    if name == "add":
        return wrap(0, kind)
    highest = math.inf if kind.is_float else (1 << kind.bits - kind.is_signed) - 1
    lowest = -highest - 1 if kind.is_signed or kind.is_float else 0
    return wrap(highest if name == "min" else lowest, kind)
