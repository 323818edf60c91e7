"""Saving: turn the saves of an array map into records in its stream."""

import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial, reduce

from neutrino_lab.probes.builder import Builder, u32
from neutrino_lab.probes.ir import FALSE, TRUE, Reg, Value
from neutrino_lab.probes.layout import CELL_WORDS, Form, MapLayout
from neutrino_lab.probes.passes.binding import BoundSave
from neutrino_lab.probes.passes.burst import Burst, Event
from neutrino_lab.probes.passes.encoding import Active, Forms, Record, WordWriter
from neutrino_lab.probes.passes.fitting import Encoded, Fit
from neutrino_lab.probes.passes.lanes import Lanes
from neutrino_lab.probes.passes.noting import Note, note_forms
from neutrino_lab.probes.passes.places import Place
from neutrino_lab.probes.passes.stream import Room, Stream
from neutrino_lab.probes.schema import MapSchema, Type

# Loops make the count of records unknown, so their warps start with this much more.
_LOOP_CELLS = 48
#: These carry a value around a loop or out of a branch, and no further.
_TURN, _CURSOR, _TAG = (Reg(name, Type.U32, "state") for name in ("turn", "cursor", "tag"))
_AGAIN = Reg("again", Type.PRED, "state")


class ArrayWriter:
    def __init__(
        self,
        schema: MapSchema,
        stream: Stream,
        name: str,
        *,
        capped: bool,
        is_single: bool,
        is_apart: bool,
    ) -> None:
        """`capped` is false where the kernel cannot reach the map's cap.

        If it `is_single`, no thread saves twice, so the order of records does not matter. If
        each fragment `is_apart`, only state passes between them, and rare code must come last.
        """
        self.schema, self.stream = schema, stream
        self._is_merged = stream.diverges and not is_single
        self._forms = Forms()
        #: The cells that a warp is expected to write, its header included.
        self.expected, self._loops = 1, False
        #: What writes each of the saves that are left of the last burst.
        self._rest: list[Callable[[], None]] = []
        self.count = Reg(f"{name}_count", Type.U32, "state") if capped else None
        #: Between the saves of a burst: the record's first word in the lane that writes, or else 0.
        self._held = Reg(f"{name}_held", Type.U32, "state") if is_apart else None
        self.state = stream.state + [each for each in (self.count, self._held) if each]

    def open(self, lanes: Lanes) -> None:
        self.stream.open(lanes)
        if self.count:
            lanes.emit.assign(self.count, 0)

    def layout(self, warp_size: int, share: float) -> MapLayout:
        usual = math.ceil((self.expected - 1) * share) if self.stream.grows else self.expected - 1
        cells, forms = 1 + usual + _LOOP_CELLS * self._loops, tuple(self._forms.all)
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
        emit, stamped = lanes.emit, self._is_merged and place.repeats
        slot, words = self._forms.slot(key), emit.words(value)
        if uniform:
            # One that is the same in all lanes needs no strides.
            form = Form(0, stamped, slot=slot, word=1 + stamped, bits=value.type.bits)
            record = Record(Active(lanes, (TRUE,), guard), form, len(words), 0)
            cells, expected = record.cells(), record.form.cells
        else:
            note = Note(lanes, self._forms, [slot], u32(0), words, stamped=stamped)
            cells = note.cells
            expected = note_forms(lanes.warp_size, len(words), stamped=stamped)[0].cells
        self._expect(expected, place)
        room = self.stream.reserve(lanes, emit.select(guard, cells, 0), u32(0), for_all=True)
        room = room.at(emit, u32(0), guard)
        if uniform:
            record.write_mask_cell(room)
            tag = emit.add(u32(self._forms.number([record.form])), record.flag())
            record.open(room, tag, clock, words).close()
        else:
            note.write(replace(room, granted=lanes.all(room.granted)), clock)

    def save(self, lanes: Lanes, saves: Sequence[BoundSave]) -> None:
        """Write the first of `saves`. The others are those of this map that follow in the run."""
        if self._rest:
            self._rest.pop(0)()
        elif saves[0].save.guard != FALSE:
            # What is held counts from the control cell, and a fixed stream's cursor does not.
            is_adrift = self._held and not self.stream.grows
            is_alone = self.count or self.schema.cap or saves[0].is_conditional or is_adrift
            arguments = self.schema, self._forms, lanes.warp_size, saves[: 1 if is_alone else None]
            self._start(lanes, Burst(*arguments, is_merged=self._is_merged))

    def _start(self, lanes: Lanes, burst: Burst) -> None:
        emit, first, active = lanes.emit, burst.events[0].bound, self._active(lanes, burst)
        record, stream = self._record(lanes, burst, active), self.stream
        words, fits = self._encode(lanes, burst.events[0], active)
        tag = self._number(emit, burst, record, fitting=True)
        is_partial = record.has_mask_cell != FALSE and burst.is_partial

        def begin(room: Room, tag: Value, *, is_whole: bool = False) -> None:
            room = room.at(emit, u32(0), active.present)
            if not is_whole:
                record.write_mask_cell(room)
                tag = emit.add(tag, record.flag())
            self._go_on(burst, active, record.open(room, tag, burst.stamp, words), room.cursor)

        if not burst.noted:
            cells, lost = active.only(record.cells()), self._record_count(burst, active)
            begin(stream.reserve(lanes, cells, lost, for_all=False), tag)
        elif self.count or first.is_conditional or not burst.noted[0].is_tested:
            begin(*self._take_in_turns(burst, record, active, fits))
        else:
            # The usual way has one branch. It leaves out a cell of masks, unless that is expected.
            is_usual = fits if is_partial else emit.both(fits, emit.negate(record.has_mask_cell))
            cells = active.only(record.cells() if is_partial else record.form_cells)
            is_usual = emit.either(is_usual, emit.negate(active.present))
            cursor, is_done = stream.take_at_once(lanes, cells, is_usual)
            if self._held:
                is_whole = record.has_mask_cell != FALSE and not is_partial
                # A whole warp's leader is lane 0, which takes less to find.
                writers = Lanes(emit, lanes.warp_size, converged=True) if is_whole else lanes
                room = stream.taken(writers, cursor, for_all=False).at(emit, u32(0), is_done)
                begin(room, tag, is_whole=not is_partial)
                with emit.rarely(emit.negate(is_done)):
                    begin(*self._take_in_turns(burst, record, active, fits))
            else:
                emit.assign(_CURSOR, cursor)
                emit.assign(_TAG, tag)
                with emit.rarely(emit.negate(is_done)):
                    room, tag = self._take_in_turns(burst, record, active, fits)
                    if not is_partial:
                        record.write_mask_cell(room.at(emit, u32(0), active.present))
                        tag = emit.add(tag, record.flag())
                    emit.assign(_TAG, tag)
                begin(stream.room(lanes, _CURSOR), _TAG, is_whole=not is_partial)
        if not (first.is_conditional and self.stream.grows):
            notes = (self._note_cells(lanes, fit) for fit in burst.noted if not fit.is_tested)
            self._expect(record.form.cells + is_partial + sum(notes), first.place)

    def _go_on(self, burst: Burst, active: Active, writer: WordWriter, cursor: Value) -> None:
        """Leave the rest of a record to its later saves."""
        emit, later = active.lanes.emit, burst.events[1:]
        if not later:
            writer.close()
        elif held := self._held:
            writer.flush()
            emit.assign(held, emit.select(writer.guard, emit.binary("mul", cursor, CELL_WORDS), 0))

        def add(event: Event) -> None:
            if held := self._held:
                # With a number of its own for the cell, similar sites can share their code.
                cell = emit.site_constant(writer.done - writer.done % CELL_WORDS)
                address = emit.offset(self.stream.control(), emit.add(held, cell), 4)
                writer.move(address, emit.binary("ne", held, 0))
            writer.add(self._encode(active.lanes, event, active)[0])
            if event is later[-1]:
                writer.close()
            elif self._held:
                writer.flush()

        self._rest = [partial(add, event) for event in later]

    def _take_in_turns(
        self, burst: Burst, record: Record, active: Active, fits: Value
    ) -> tuple[Room, Value]:
        """Each turn writes a note, if one is needed. The last also takes room for the events.

        Returns the events' room and form.
        """
        lanes = active.lanes
        emit, stream, noted, fits = lanes.emit, self.stream, burst.noted, lanes.all(fits)
        notes = emit.select(fits, sum(not each.is_tested for each in noted), len(noted))
        notes = active.only(notes)
        # A turn that finds no room gets a chunk and starts again, which spares registers. But ptxas
        # takes such a loop for a spin, and lets absent lanes go on without waiting for these.
        retries = lanes.converged or bool(self._held)
        loops = retries or bool(noted[1:])
        emit.assign(_TURN, 0)
        with emit.repeated() if loops else nullcontext() as repeat_if:
            if loops:
                lanes = lanes.in_loop(emit.binary("shr", _TURN, 16), stay_together=retries)
            turn = emit.op("mov", Type.U32, _TURN) if noted[1:] else u32(0)
            slots, words = [each.slot for each in noted], _words_of(emit, noted, turn)
            note = Note(lanes, self._forms, slots, turn, words, stamped=self._is_merged)
            has_note = emit.binary("lt", turn, notes)
            goes_on = emit.binary("lt", emit.add(turn, 1), notes) if noted[1:] else FALSE
            note_cells = emit.select(has_note, note.cells, 0)
            cells = emit.add(note_cells, emit.select(goes_on, 0, active.only(record.cells())))
            if retries:
                cursor, is_taken = stream.take_at_once(lanes, cells, TRUE)
                room = replace(stream.taken(lanes, cursor, for_all=True), granted=is_taken)
            else:
                lost = emit.select(goes_on, 0, self._record_count(burst, active))
                room, is_taken = stream.reserve(lanes, cells, lost, for_all=True), TRUE
                cursor = room.cursor
            emit.assign(_CURSOR, emit.add(cursor, note_cells))
            emit.assign(_TURN, emit.add(_TURN, 1), is_taken)
            emit.assign(_AGAIN, goes_on)
            note.write(replace(room, granted=emit.both(room.granted, has_note)), burst.stamp)
            if retries:
                with emit.rarely(emit.negate(is_taken)):
                    lost = self._record_count(burst, active)
                    emit.assign(_AGAIN, stream.refill(lanes, cells, lost))
                    emit.assign(_CURSOR, 0)
            if repeat_if:
                repeat_if(lanes.any(_AGAIN) if retries else goes_on)
        tags = (self._number(emit, burst, record, fitting=x) for x in (True, fits == TRUE))
        return stream.room(active.lanes, _CURSOR), emit.select(fits, *tags)

    def _encode(self, lanes: Lanes, event: Event, active: Active) -> Encoded:
        """The words of a save's parts, and whether they are right for this lane."""
        words, tests = list[Value](), list[Value]()
        for part in event.parts:
            if isinstance(part, Fit):
                own, fits = part.encode(lanes, by_lane=self.stream.is_by_lane)
                words, tests = words + own, [*tests, fits]
                continue
            # Only one save can have a cap, which may narrow its guard.
            guard = part.guard and (part.guard if active.guards[1:] else active.guards[0])
            mask = lanes.ballot(guard or TRUE)
            value = part.value if mask == lanes.members else lanes.first(part.value, mask)
            words += lanes.emit.words(value)[: part.size(lanes.warp_size)]
        return words, lanes.emit.both(*tests)

    def _record(self, lanes: Lanes, burst: Burst, active: Active) -> Record:
        active = active if self.schema.has_lanes else replace(active, guards=())
        form = Form(0, burst.stamp is not None)
        record = Record(active, form, burst.words(slice(1)), burst.words(slice(1, None)))
        burst.place(record.mask_words)
        if self._held and burst.events[1:]:
            record.form_cells = lanes.emit.site_constant(record.form.cells)
        return record

    def _number(self, emit: Builder, burst: Burst, record: Record, *, fitting: bool) -> Value:
        guards = burst.guards
        forms = [
            replace(
                record.form_for(guards.index(event.bound.save.guard)),
                sources=burst.sources(event, fitting=fitting),
            )
            for event in burst.events
        ]
        forms[0] = replace(forms[0], more=len(forms) - 1)
        return emit.site_constant(self._forms.number(forms))

    def _record_count(self, burst: Burst, active: Active) -> Value:
        """What is lost with a burst: records of threads or of warps, by the map's level."""
        lanes, emit, counts = active.lanes, active.lanes.emit, []
        for guard, mask in zip(burst.guards, active.masks(), strict=True):
            each: Value = u32(1)
            if self.schema.level == "thread":
                each = lanes.count(mask)
            elif burst.guards[1:]:
                each = emit.cast(emit.binary("ne", mask, 0), Type.U32)
            saves = sum(event.bound.save.guard == guard for event in burst.events)
            counts.append(emit.binary("mul", each, emit.site_constant(saves) if saves > 1 else 1))
        return active.only(emit.add(*counts))

    def _active(self, lanes: Lanes, burst: Burst) -> Active:
        emit, bound, cap = lanes.emit, burst.events[0].bound, self.schema.cap or 0
        guard = bound.save.guard
        if burst.guards[1:]:
            return Active(lanes, tuple(burst.guards), lanes.any(reduce(emit.either, burst.guards)))
        if self.count and self.schema.level == "thread":
            kept = emit.both(guard, emit.binary("lt", self.count, cap))
            lost = lanes.ballot(emit.both(guard, emit.negate(kept)))
            self.stream.drop(
                lanes.count(lost), emit.both(lanes.is_leader, emit.binary("ne", lost, 0))
            )
            emit.assign(self.count, emit.add(self.count, 1), kept)
            return Active(lanes, (kept,), lanes.any(kept))

        guard, present = (
            (TRUE, guard) if bound.facts.is_uniform(guard) else (guard, lanes.any(guard))
        )
        if self.count:
            # A lane counts only the events that it saw, so the decoder applies the cap again.
            has_room = lanes.all(emit.binary("lt", self.count, cap))
            self.stream.drop(u32(1), emit.both(lanes.is_leader, present, emit.negate(has_room)))
            present = emit.both(present, has_room)
            emit.assign(self.count, emit.add(self.count, 1), present)
        return Active(lanes, (guard,), present)

    def _note_cells(self, lanes: Lanes, fit: Fit) -> int:
        linear, listed = note_forms(
            lanes.warp_size, fit.value.type.bits // 32, stamped=self._is_merged
        )
        is_listed = fit.forecast and not fit.forecast.is_linear
        return listed.cells + lanes.warp_size // CELL_WORDS if is_listed else linear.cells

    def _expect(self, cells: int, place: Place) -> None:
        self.expected += cells
        self._loops |= place.repeats


def _words_of(emit: Builder, fits: Sequence[Fit], turn: Value) -> list[Value]:
    """The words of the value whose turn it is."""
    values = [emit.words(each.value) for each in fits]
    count = max(map(len, values))
    chosen, *others = ([*words, u32(0)][:count] for words in values)
    for number, words in enumerate(others, 1):
        is_due = emit.binary("eq", turn, number)
        chosen = [emit.select(is_due, *pair) for pair in zip(words, chosen, strict=True)]
    return chosen
