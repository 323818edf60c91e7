"""Saving: turn the saves of an array map into records in its stream."""

import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from neutrino_lab.probes.builder import u32
from neutrino_lab.probes.ir import FALSE, Const, Reg, Value
from neutrino_lab.probes.layout import Form, MapLayout, Origin, Source
from neutrino_lab.probes.passes.binding import BoundSave
from neutrino_lab.probes.passes.encoding import Forms, Mask, Note, Record, Spaced
from neutrino_lab.probes.passes.lanes import Lanes
from neutrino_lab.probes.passes.places import Place
from neutrino_lab.probes.passes.stream import Room, Stream
from neutrino_lab.probes.schema import Field, MapSchema, Type, Unit

# Loops make the count of records unknown, so their warps start with this much more.
_LOOP_CELLS = 48


@dataclass(frozen=True)
class Plan:
    """How one save is stored: its form, the values of its payload, and those that need a note."""

    form: Form
    clock: Value
    #: Each value, and whether it must come from the first active lane and not the leader.
    payload: tuple[tuple[Value, bool], ...]
    noted: tuple[tuple[Hashable, Value], ...]

    @property
    def words(self) -> int:
        return sum(value.type.bits // 32 for value, _ in self.payload)


class ArrayWriter:
    def __init__(self, schema: MapSchema, stream: Stream, name: str, *, capped: bool) -> None:
        """`capped` is false where the kernel cannot reach the map's cap."""
        self.schema = schema
        self.stream = stream
        self._forms = Forms()
        #: The cells that a warp is expected to write, its header included.
        self.expected, self._loops = 1, False
        self._pending: list[tuple[Record, Room, Plan]] = []
        self.count = Reg(f"{name}_count", Type.U32, "state") if capped else None
        self.state = stream.state + ([self.count] if self.count else [])

    def open(self, lanes: Lanes) -> None:
        self.stream.open(lanes)
        if self.count:
            lanes.emit.assign(self.count, 0)

    def layout(self, warp_size: int, share: float) -> MapLayout:
        usual = math.ceil((self.expected - 1) * share) if self.stream.grows else self.expected - 1
        cells = 1 + usual + _LOOP_CELLS * self._loops
        # Two warps should not share a sector.
        cells += cells % 2
        forms = tuple(self._forms.numbers)
        return MapLayout(self.schema, warp_size, forms, cells, self.stream.grows, bool(self.count))

    def note(
        self,
        lanes: Lanes,
        key: Hashable,
        value: Value,
        place: Place,
        clock: Value,
        guard: Value,
        uniform: bool,
    ) -> None:
        emit, stamped = lanes.emit, self.stream.diverges and place.repeats
        note = Note(lanes, self._forms, key, value, uniform=uniform, stamped=stamped)
        self._expect(note, place)
        room = self.stream.reserve(lanes, emit.select(guard, note.cells(), 0), u32(0), for_all=True)
        note.write(room.at(emit, u32(0), guard), clock)

    def save(self, lanes: Lanes, saves: Sequence[BoundSave]) -> None:
        """Write the first of `saves`. The others are those of this map that follow in the run."""
        emit, first = lanes.emit, saves[0]
        if self._pending or self.count or lanes.converged or not self._plan(first).noted:
            self._save(lanes, saves)
            return
        is_done = self._save_regular(lanes, first)
        with emit.rarely(emit.negate(is_done)):
            lanes = Lanes(emit, lanes.warp_size, converged=False)
            with emit.rarely(lanes.any(first.save.guard)):
                self._save(lanes, [replace(first, is_taken=True)])

    def _save_regular(self, lanes: Lanes, bound: BoundSave) -> Value:
        """The short way, where the whole warp turns out to save evenly spaced values."""
        emit, plan = lanes.emit, self._plan(bound)
        spaced = [Spaced(lanes, value) for _, value in plan.noted]
        words = [word for value, _ in plan.payload for word in emit.words(value)]
        places = itertools.count(1 + plan.form.stamped + len(words), 2)
        sources = (
            Source(Origin.SPACED, next(places), 64, source.offset)
            if source.origin is Origin.LANES and source.pattern < 0
            else source
            for source in plan.form.sources
        )
        words += [word for each in spaced for word in each.words]
        form = replace(plan.form, attached=0, sources=tuple(sources))
        record = Record(lanes, self._forms, form, Mask(lanes.everyone, FALSE), len(words))
        is_regular = emit.both(bound.save.guard, *(each.fits for each in spaced))
        room, is_done = self.stream.reserve_at_once(lanes, record.form.cells, is_regular)
        record.write_head(room, plan.clock, words)
        return is_done

    def _save(self, lanes: Lanes, saves: Sequence[BoundSave]) -> None:
        if not self._pending:
            self._reserve(lanes, saves)
        if not self._pending:
            return
        record, room, plan = self._pending.pop(0)
        emit, payload = lanes.emit, []
        for value, varies in plan.payload:
            is_leaders = not varies or record.mask.bits == lanes.members
            payload += emit.words(value if is_leaders else lanes.first(value, record.mask.bits))
        record.write_head(room, plan.clock, payload)

    def _reserve(self, lanes: Lanes, saves: Sequence[BoundSave]) -> None:
        """Find room at once for as many saves as share the first one's guard."""
        emit, first = lanes.emit, saves[0]
        if first.save.guard == FALSE:
            return
        plans = [self._plan(first)]
        for other in saves[1:] if not (self.count or plans[0].noted) else ():
            if other.save.guard != first.save.guard or (plan := self._plan(other)).noted:
                break
            plans.append(plan)

        mask, present = self._mask(lanes, first)
        records = [Record(lanes, self._forms, plan.form, mask, plan.words) for plan in plans]
        notes = [
            Note(lanes, self._forms, key, value, uniform=False, stamped=False, attached=True)
            for key, value in plans[0].noted
        ]
        starts: list[Value] = [u32(0)]
        for record in (*records, *notes):
            if not (first.is_conditional and self.stream.grows):
                self._expect(record, first.place)
            starts.append(emit.add(starts[-1], record.cells()))
        each = lanes.count(mask.bits) if self.schema.level == "thread" else u32(1)
        room = self.stream.reserve(
            lanes,
            emit.select(present, starts[-1], 0),
            emit.select(present, emit.binary("mul", each, len(plans)), 0),
            for_all=bool(notes),
        )
        rooms = [room.at(emit, start, present) for start in starts[:-1]]
        for note, note_room in zip(notes, rooms[1:], strict=False):
            note.write(note_room, first.clock)
        self._pending = list(zip(records, rooms, plans, strict=False))

    def _mask(self, lanes: Lanes, bound: BoundSave) -> tuple[Mask, Value]:
        """The lanes whose record is kept, and whether there are any."""
        emit, guard = lanes.emit, bound.save.guard
        if self.count and self.schema.level == "thread":
            kept = emit.both(guard, emit.binary("lt", self.count, self.schema.cap or 0))
            lost = lanes.ballot(emit.both(guard, emit.negate(kept)))
            self.stream.drop(
                lanes.count(lost), emit.both(lanes.is_leader, emit.binary("ne", lost, 0))
            )
            emit.assign(self.count, emit.add(self.count, 1), kept)
            bits = lanes.ballot(kept)
            return Mask.of(lanes, bits), emit.binary("ne", bits, 0)

        bits, present = bound.active(lanes)
        if self.count:
            # A lane counts only the events that it saw, so the decoder applies the cap again.
            has_room = lanes.all(emit.binary("lt", self.count, self.schema.cap or 0))
            self.stream.drop(u32(1), emit.both(lanes.is_leader, present, emit.negate(has_room)))
            present = emit.both(present, has_room)
            emit.assign(self.count, emit.add(self.count, 1), present)
        has_lanes = any(field.per_lane for field in self.schema.fields)
        return Mask.of(lanes, bits) if has_lanes else Mask(bits, FALSE), present

    def _plan(self, bound: BoundSave) -> Plan:
        facts, values = bound.facts, bound.stored_values(self.schema)
        clocks = (
            value
            for field, value in zip(self.schema.fields, values, strict=True)
            if self._can_stamp(field, value, bound)
        )
        clock = next(clocks, None)
        stamped = clock is not None or self.stream.diverges

        sources, payload, noted = [], [], []
        word = 1 + stamped
        for field, value in zip(self.schema.fields, values, strict=True):
            is_noted = self.schema.cap is None and not bound.is_conditional
            shape = facts.shapes.get(value) if is_noted else None
            if isinstance(value, Const) and not value.type.is_float:
                source = Source(Origin.CONSTANT, offset=int(value.value) % (1 << value.type.bits))
            elif value == clock:
                source = Source(Origin.STAMP)
            elif facts.readings.get(value) == "sm":
                source = Source(Origin.SM)
            elif not field.per_lane or facts.is_uniform(value):
                source = Source(Origin.WORDS, word, value.type.bits)
                payload.append((value, not facts.is_uniform(value)))
            elif shape:
                index = shape.index.type
                source = Source(Origin.LANES, word, index.bits, shape.offset, scale=shape.scale)
                base = -1 if shape.base is None else self._forms.slot(shape.base)
                pattern = self._forms.slot(shape.pattern)
                source = replace(source, base=base, pattern=pattern, signed=index.is_signed)
                payload.append((shape.index, False))
            else:
                base_value, offset = facts.sums.get(value, (value, 0))
                source = Source(Origin.LANES, offset=offset, base=self._forms.slot(field))
                noted.append((field, base_value))
            word += source.bits // 32
            sources.append(source)
        form = Form(0, stamped, attached=len(noted), sources=tuple(sources))
        return Plan(form, clock or bound.clock, tuple(payload), tuple(noted))

    def _can_stamp(self, field: Field, value: Value, bound: BoundSave) -> bool:
        """Streams are merged by their stamps, so there a stamp must be read at the site."""
        if field.unit not in (Unit.CLOCK, Unit.ELAPSED):
            return False
        if bound.facts.readings.get(value) == "clock":
            return True
        is_leaders = bound.facts.is_uniform(bound.save.guard) and not field.per_lane
        return is_leaders and not self.stream.diverges

    def _expect(self, record: Record, place: Place) -> None:
        self.expected += record.form.cells
        self._loops |= place.repeats
