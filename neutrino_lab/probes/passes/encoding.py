"""The words of a record, and the stores that write them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from neutrino_lab.errors import InstrumentError
from neutrino_lab.probes.builder import Builder, u32
from neutrino_lab.probes.ir import FALSE, TRUE, Value
from neutrino_lab.probes.layout import (
    CELL_BYTES,
    CELL_WORDS,
    HAS_MASK,
    LEADER_CHANGE,
    Form,
)
from neutrino_lab.probes.passes.lanes import Lanes
from neutrino_lab.probes.passes.stream import Room, stamp


class Forms:
    """The forms and slots of one map, numbered as they come."""

    def __init__(self) -> None:
        self.all: list[Form] = []
        self._numbers: dict[tuple[Form, ...], int] = {}
        self._slots: dict[Hashable, int] = {}

    def number(self, forms: Sequence[Form]) -> int:
        """That of the first. The others have the next ones."""
        if (key := tuple(forms)) not in self._numbers:
            self._numbers[key] = len(self.all) + 1
            self.all += forms
        if len(self.all) >= LEADER_CHANGE:
            raise InstrumentError(
                f"It has too many places that save to one map: they need over {LEADER_CHANGE - 1} "
                "kinds of record. Probe fewer kinds of instruction, or choose lines."
            )
        return self._numbers[key]

    def slot(self, key: Hashable) -> int:
        return self._slots.setdefault(key, len(self._slots))


@dataclass(frozen=True)
class Active:
    """The lanes in which each of a record's `guards` holds, and whether any is `present`.

    Masks are made where they are used, as a guard takes less room.
    """

    lanes: Lanes
    guards: tuple[Value, ...]
    present: Value

    def masks(self) -> list[Value]:
        return [self.lanes.ballot(each) for each in self.guards]

    def are_partial(self) -> Value:
        lanes, emit = self.lanes, self.lanes.emit
        if lanes.converged:
            return emit.negate(lanes.all(emit.both(*self.guards)))
        return emit.binary("ne", lanes.ballot(emit.both(*self.guards)), lanes.everyone)

    def only(self, count: Value) -> Value:
        return self.lanes.emit.select(self.present, count, 0)


class Record:
    """What the leader writes of a record: the tag, a stamp, some `words` and the masks.

    `later` words follow those. Masks take no cell of their own unless some lane is inactive.
    """

    def __init__(self, active: Active, form: Form, words: int, later: int) -> None:
        """`form` gets its size here."""
        self._lanes, self._active, words = active.lanes, active, 1 + form.stamped + words
        cells = -(-(words + later) // CELL_WORDS)
        is_whole = active.lanes.converged and active.guards == (TRUE,)
        needed = 0 if is_whole else len(active.guards) * active.lanes.warp_size // 32
        #: How many lie among its own words.
        self.mask_words = needed * (words + needed + later <= cells * CELL_WORDS)
        self.form = replace(form, cells=cells, mask_word=words * bool(self.mask_words))
        self.form_cells: Value = u32(cells)
        self.has_mask_cell = active.are_partial() if needed > self.mask_words else FALSE

    def form_for(self, mask: int) -> Form:
        """For an event that has the mask with this index."""
        first = self.form.mask_word or self.form.cells * CELL_WORDS * bool(mask)
        return replace(self.form, mask_word=first + mask * self._lanes.warp_size // 32)

    def cells(self) -> Value:
        emit = self._lanes.emit
        return emit.add(self.form_cells, emit.select(self.has_mask_cell, 1, 0))

    def flag(self) -> Value:
        return self._lanes.emit.select(self.has_mask_cell, HAS_MASK, 0)

    def write_mask_cell(self, room: Room) -> None:
        emit = self._lanes.emit
        if self.has_mask_cell != FALSE:
            address = emit.offset(room.address, self.form_cells, CELL_BYTES)
            writer = WordWriter(emit, address, emit.both(room.writer, self.has_mask_cell))
            writer.add(self._mask_words())
            writer.close()

    def open(
        self, room: Room, tag: Value, clock: Value | None, words: Sequence[Value]
    ) -> "WordWriter":
        """Write its own cells, up to the later words."""
        emit = self._lanes.emit
        head = stamp(emit, clock, tag) if clock and self.form.stamped else [tag]
        writer = WordWriter(emit, room.address, room.writer)
        writer.add([*head, *words, *(self._mask_words() if self.mask_words else ())])
        return writer

    def _mask_words(self) -> list[Value]:
        return [word for mask in self._active.masks() for word in self._lanes.emit.words(mask)]


class WordWriter:
    """Stores each cell once it is complete."""

    def __init__(self, emit: Builder, address: Value, guard: Value) -> None:
        self._emit, self._address, self.guard = emit, address, guard
        self._waiting: list[Value] = []
        #: The words that are stored, and those that lie before the address.
        self.done = self._skipped = 0

    def move(self, address: Value, guard: Value) -> None:
        """Go on with the address of the cell that is next."""
        self._address, self.guard = address, guard
        self._skipped = self.done - self.done % CELL_WORDS

    def add(self, words: Sequence[Value]) -> None:
        self._waiting += words
        self._store(len(self._waiting) - (self.done + len(self._waiting)) % CELL_WORDS)

    def flush(self) -> None:
        self._store(len(self._waiting))

    def close(self) -> None:
        """A sector that is only partly written has to be read from memory first."""
        self.add([u32(0)] * (-(self.done + len(self._waiting)) % CELL_WORDS))

    def _store(self, count: int) -> None:
        while count > 0:
            size = next(n for n in (4, 2, 1) if n <= count and self.done % n == 0)
            piece, self._waiting = self._waiting[:size], self._waiting[size:]
            address = self._emit.add(self._address, 4 * (self.done - self._skipped))
            self._emit.effect("store", address, *piece, guard=self.guard)
            self.done, count = self.done + size, count - size
