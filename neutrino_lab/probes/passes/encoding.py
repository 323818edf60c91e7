"""Compression: choose the words of each record, and emit the stores that write them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from neutrino_lab.errors import InstrumentError
from neutrino_lab.probes.builder import Builder, u32
from neutrino_lab.probes.ir import FALSE, TRUE, Value
from neutrino_lab.probes.layout import (
    CELL_BYTES,
    CELL_WORDS,
    HAS_HIGH_WORDS,
    HAS_LOW_WORDS,
    HAS_MASK,
    LEADER_CHANGE,
    SPACED_VALUE_BITS,
    Form,
)
from neutrino_lab.probes.passes.lanes import Lanes
from neutrino_lab.probes.passes.stream import Room
from neutrino_lab.probes.schema import Type


class Forms:
    """The forms and slots of one map, numbered as they come."""

    def __init__(self) -> None:
        self.numbers: dict[Form, int] = {}
        self._slots: dict[Hashable, int] = {}

    def number(self, form: Form) -> int:
        number = self.numbers.setdefault(form, len(self.numbers) + 1)
        if number >= LEADER_CHANGE:
            raise InstrumentError(
                f"It has more than {LEADER_CHANGE - 1} places that save to one map. "
                "Probe fewer kinds of instruction."
            )
        return number

    def slot(self, key: Hashable) -> int:
        return self._slots.setdefault(key, len(self._slots))


@dataclass(frozen=True)
class Mask:
    """The lanes that a record is about. `is_partial` is FALSE where all are known to be."""

    bits: Value
    is_partial: Value

    @classmethod
    def of(cls, lanes: Lanes, bits: Value) -> "Mask":
        return cls(bits, lanes.emit.binary("ne", bits, lanes.everyone))


class Record:
    """A record whose leading words the leader writes: the tag, a stamp and `payload` words."""

    def __init__(
        self, lanes: Lanes, forms: Forms, form: Form, mask: Mask, payload: int, trailing: int = 0
    ) -> None:
        """`form` gets its size here. `trailing` more words are left for other lanes to write."""
        self.lanes, self.emit, self.mask = lanes, lanes.emit, mask
        words = 1 + form.stamped + payload
        cells = -(-(words + trailing) // CELL_WORDS)
        mask_words = lanes.warp_size // 32
        has_spare_word = words + trailing + mask_words <= cells * CELL_WORDS
        mask_word = words if has_spare_word and mask.is_partial != FALSE else 0
        strides_word = words + (mask_words if mask_word else 0) if trailing else 0
        self.form = replace(form, cells=cells, mask_word=mask_word, strides_word=strides_word)
        number = forms.number(self.form)
        self._number: Value = u32(number) if form.slot >= 0 else self.emit.site_constant(number)
        self._form_cells: Value = u32(cells)
        #: Each optional part: its flag, its cells, and whether it is there.
        self.extras = [(HAS_MASK, 1, FALSE if mask_word else mask.is_partial)]

    def cells(self) -> Value:
        sizes = [self.emit.select(present, cells, 0) for _, cells, present in self.extras]
        return self.emit.add(self._form_cells, *sizes)

    def write_head(self, room: Room, clock: Value, payload: Sequence[Value]) -> None:
        emit, form = self.emit, self.form
        flags = [emit.select(present, flag, 0) for flag, _, present in self.extras]
        tag = emit.add(self._number, *flags)
        words = [*(stamp(emit, clock, tag) if form.stamped else [tag]), *payload]
        if form.mask_word:
            words += emit.words(self.mask.bits)
        if not form.strides_word:
            words += [u32(0)] * (-len(words) % CELL_WORDS)
        writes = room.writer
        _store(emit, room.address, words, writes)
        _, _, has_mask_cell = self.extras[0]
        if has_mask_cell != FALSE:
            address = emit.offset(room.address, self._form_cells, CELL_BYTES)
            _store(emit, address, emit.words(self.mask.bits), emit.both(writes, has_mask_cell))


class Note(Record):
    """A value of every running lane.

    Nearly always the low word is linear in the bits of the lane number and the high word is
    shared. Then the leader's value and one stride per bit give all lanes.
    """

    def __init__(
        self,
        lanes: Lanes,
        forms: Forms,
        key: Hashable,
        value: Value,
        *,
        uniform: bool,
        stamped: bool,
        attached: bool = False,
    ) -> None:
        """A note that is `attached` to an event is read only for that event's lanes."""
        emit, lane, members = lanes.emit, lanes.lane, lanes.members
        self._words = emit.words(value)
        form = Form(0, stamped, slot=forms.slot(key), word=1 + stamped, bits=value.type.bits)
        strides = 0 if uniform else lanes.warp_size.bit_length() - 1
        mask = Mask.of(lanes, lanes.everyone if attached else members)
        super().__init__(lanes, forms, form, mask, len(self._words), strides)
        if uniform:
            return

        low = self._words[0]
        self._lower_lane = emit.binary("and", lane, emit.add(lane, -1))
        self._stride = emit.binary("sub", low, lanes.shuffle(low, self._lower_lane))
        lowest_bit = emit.binary("xor", lane, self._lower_lane)
        expected = lanes.shuffle(self._stride, lowest_bit)
        # Where the lanes are not the first ones of the warp, a shuffle reads an absent lane.
        are_first = emit.binary("eq", emit.binary("and", members, emit.add(members, 1)), 0)
        self._is_linear = emit.both(lanes.all(emit.binary("eq", self._stride, expected)), are_first)
        plane = lanes.warp_size // CELL_WORDS
        self.extras.append((HAS_LOW_WORDS, plane, emit.negate(self._is_linear)))
        for high in self._words[1:]:
            differs = emit.binary("ne", high, lanes.shuffle(high, lanes.leader))
            self.extras.append((HAS_HIGH_WORDS, plane, lanes.any(differs)))

        self._needs_all_strides: Value = self._is_linear
        short_cells = self.form.strides_word // CELL_WORDS + 1
        # Where lanes may be absent, `Spaced` has been tried already.
        if short_cells < self.form.cells and (lanes.converged or not attached):
            evenly = emit.binary("mul", lanes.shuffle(self._stride, u32(1)), lowest_bit)
            is_uneven = lanes.any(emit.binary("ne", self._stride, evenly))
            is_long = self._needs_all_strides = emit.both(self._is_linear, is_uneven)
            short = forms.number(replace(self.form, cells=short_cells, evenly_spaced=True))
            self._number = emit.select(is_long, self._number, short)
            self._form_cells = emit.select(is_long, self._form_cells, short_cells)

    def write(self, room: Room, clock: Value) -> None:
        emit, lane = self.emit, self.lanes.lane
        self.write_head(room, clock, self._words)
        if not self.form.strides_word:
            return
        is_one_bit = emit.both(emit.binary("eq", self._lower_lane, 0), emit.binary("ne", lane, 0))
        word = emit.add(emit.op("top_bit", Type.U32, lane), self.form.strides_word)
        is_needed = emit.either(emit.binary("eq", lane, 1), self._needs_all_strides)
        writes = emit.both(is_one_bit, is_needed, room.granted)
        emit.effect("store", emit.offset(room.address, word, 4), self._stride, guard=writes)

        word = emit.add(lane, emit.binary("mul", self._form_cells, CELL_WORDS))
        for (_, cells, present), value in zip(self.extras, [None, *self._words], strict=True):
            if value:
                address = emit.offset(room.address, word, 4)
                emit.effect("store", address, value, guard=emit.both(present, room.granted))
            word = emit.add(word, emit.select(present, cells * CELL_WORDS, 0))


class Spaced:
    """Two `words` for a whole warp's evenly spaced values. Each lane says whether it `fits`."""

    def __init__(self, lanes: Lanes, value: Value) -> None:
        emit, (low, high) = lanes.emit, [*lanes.emit.words(value), u32(0)][:2]
        first, second = (lanes.shuffle(low, u32(lane)) for lane in (0, 1))
        shift = SPACED_VALUE_BITS - 32
        stride = emit.binary("shl", emit.binary("sub", second, first), shift)
        packed = emit.add(stride, lanes.shuffle(high, u32(0)))
        # Comparing with what the decoder will compute also shows that nothing was cut off.
        stride = emit.cast(emit.binary("shr", emit.cast(packed, Type.S32), shift), Type.U32)
        self.words = [first, packed]
        self.fits = emit.both(
            emit.binary("eq", low, emit.add(first, emit.binary("mul", stride, lanes.lane))),
            emit.binary("eq", high, emit.binary("and", packed, (1 << shift) - 1)),
        )


def stamp(emit: Builder, clock: Value, low_half: Value) -> list[Value]:
    """Two words that hold 48 bits of a clock reading and 16 other bits."""
    low, high = emit.words(clock)
    return [emit.add(emit.binary("shl", high, 16), low_half), low]


def _store(emit: Builder, address: Value, words: Sequence[Value], guard: Value = TRUE) -> None:
    """Write from the start of a cell, in the widest aligned pieces."""
    done = 0
    while done < len(words):
        count = next(count for count in (4, 2, 1) if done + count <= len(words))
        piece = words[done : done + count]
        emit.effect("store", emit.add(address, 4 * done), *piece, guard=guard)
        done += count
