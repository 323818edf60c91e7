"""Notes: the value of every running lane, where no few words of an event can stand for them."""

from collections.abc import Sequence
from dataclasses import replace

from neutrino_lab.probes.builder import u32
from neutrino_lab.probes.ir import FALSE, Value
from neutrino_lab.probes.layout import CELL_BYTES, CELL_WORDS, HAS_HIGH_WORDS, HAS_LOW_WORDS, Form
from neutrino_lab.probes.passes.encoding import Forms, WordWriter
from neutrino_lab.probes.passes.lanes import Lanes
from neutrino_lab.probes.passes.stream import Room, stamp
from neutrino_lab.probes.schema import Type


def note_forms(warp_size: int, words: int, *, stamped: bool) -> tuple[Form, Form]:
    """That of a linear note, and that of a list. A list's leader leaves out its own low word."""
    first, strides = 1 + stamped, warp_size.bit_length() - 1
    linear = Form(0, stamped, word=first, bits=32 * words, strides_word=first + words)
    listed = Form(0, stamped, word=first - 1, bits=32 * words, mask_word=first + words - 1)
    sizes = linear.strides_word + strides, listed.mask_word + warp_size // 32
    linear, listed = (
        replace(form, cells=-(-size // CELL_WORDS))
        for form, size in zip((linear, listed), sizes, strict=True)
    )
    return linear, listed


class Note:
    """It is for the one of `slots` whose `turn` it is, and takes `cells` cells.

    Nearly always the low word is linear in the bits of the lane number and the high word is
    shared. Then lane 0's value and one stride per bit give all lanes. Others are listed.
    """

    def __init__(
        self,
        lanes: Lanes,
        forms: Forms,
        slots: Sequence[int],
        turn: Value,
        words: Sequence[Value],
        *,
        stamped: bool,
    ) -> None:
        emit, lane, (low, *high) = lanes.emit, lanes.lane, words
        self._lanes, self._words, self._turn = lanes, words, turn
        self._linear, self._listed = both = note_forms(lanes.warp_size, len(words), stamped=stamped)
        self._number = forms.number([replace(each, slot=slot) for slot in slots for each in both])

        lower_lane = emit.binary("and", lane, emit.add(lane, -1))
        self._stride = emit.binary("sub", low, lanes.shuffle(low, lower_lane))
        expected = lanes.shuffle(self._stride, emit.binary("xor", lane, lower_lane))
        self._highs_differ = emit.negate(lanes.all(lanes.agree(high))) if high else FALSE
        fits = emit.both(emit.binary("eq", self._stride, expected), emit.negate(self._highs_differ))
        self._is_linear = emit.binary("eq", lanes.ballot(fits), lanes.everyone)
        lists = emit.binary("mul", self._list_cells(), emit.select(self._highs_differ, 2, 1))
        self.cells = emit.select(self._is_linear, both[0].cells, emit.add(lists, both[1].cells))

    def write(self, room: Room, clock: Value | None) -> None:
        """All lanes must agree on whether the room is granted."""
        lanes, emit, lane = self._lanes, self._lanes.emit, self._lanes.lane
        with emit.rarely(emit.both(room.granted, self._is_linear)):
            self._head(room, u32(0), clock, self._words).flush()
            is_one_bit = emit.binary("eq", emit.op("popcount", Type.U32, lane), 1)
            word = emit.add(emit.op("top_bit", Type.U32, lane), self._linear.strides_word)
            emit.effect("store", emit.offset(room.address, word, 4), self._stride, guard=is_one_bit)
        with emit.rarely(emit.both(room.granted, emit.negate(self._is_linear))):
            (low, *high), differ = self._words, self._highs_differ
            flags = emit.select(differ, 1 + HAS_LOW_WORDS + HAS_HIGH_WORDS, 1 + HAS_LOW_WORDS)
            self._head(room, flags, clock, [*high, *emit.words(lanes.members)]).close()
            own = emit.offset(room.address, lanes.rank(), 4)
            emit.effect("store", emit.add(own, self._listed.cells * CELL_BYTES), low)
            for word in high:
                cells = emit.add(self._list_cells(), self._listed.cells)
                emit.effect("store", emit.offset(own, cells, CELL_BYTES), word, guard=differ)

    def _head(
        self, room: Room, added: Value, clock: Value | None, words: Sequence[Value]
    ) -> WordWriter:
        emit = self._lanes.emit
        tag = emit.add(emit.site_constant(self._number), emit.binary("mul", self._turn, 2), added)
        writer = WordWriter(emit, room.address, self._lanes.is_leader)
        writer.add(
            [*(stamp(emit, clock, tag) if clock and self._linear.stamped else [tag]), *words]
        )
        return writer

    def _list_cells(self) -> Value:
        emit, count = self._lanes.emit, self._lanes.count(self._lanes.members)
        return emit.binary("shr", emit.add(count, CELL_WORDS - 1), 2)
