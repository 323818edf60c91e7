"""Lay out one record for several saves, which then share a test, a stamp and their stores.

All that decides the record's size and form must be known at the first save. What the others add
is written as it comes, so that it holds no registers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from neutrino_lab.probes.ir import Const, Value
from neutrino_lab.probes.layout import CELL_WORDS, MOST_EVENTS, Origin, Source
from neutrino_lab.probes.passes.binding import BoundSave
from neutrino_lab.probes.passes.encoding import Forms
from neutrino_lab.probes.passes.fitting import Fit, Kin, Pair, choose_fit
from neutrino_lab.probes.schema import Field, MapSchema, Type, Unit


@dataclass(eq=False)
class Plain:
    """One value for all lanes: that of the first lane of `guard`, if they may differ."""

    value: Value
    guard: Value | None = None
    #: Only the low word of a clock reading is kept.
    is_clock: bool = False
    word: int = 0

    def size(self, warp_size: int) -> int:
        return 1 if self.is_clock else self.value.type.bits // 32


Part = Fit | Plain


@dataclass
class Event:
    """One save. Each field has a source, and the part that completes it. `parts` come with it."""

    bound: BoundSave
    fields: list[tuple[Source, Part | None]] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)


class Burst:
    """It takes the first of `saves`, and as many of the next as it can.

    A stream that `is_merged` with others needs a stamp in every record.
    """

    def __init__(
        self,
        schema: MapSchema,
        forms: Forms,
        warp_size: int,
        saves: Sequence[BoundSave],
        *,
        is_merged: bool,
    ) -> None:
        self._schema, self._forms, self._warp_size = schema, forms, warp_size
        self._is_merged, first = is_merged, saves[0]
        self.stamp = self._clock(first) or (first.clock if is_merged else None)
        self.events: list[Event] = []
        self._fits: dict[Value, Fit] = {}
        self._plain: dict[tuple[Value, Value | None], Plain] = {}
        for bound in saves[:MOST_EVENTS]:
            if self.events and not self._accepts(bound):
                break
            self._add(bound)
        for number, fit in enumerate(self.noted):
            fit.slot = forms.slot(number)

    @property
    def guards(self) -> list[Value]:
        return list(dict.fromkeys(event.bound.save.guard for event in self.events))

    @property
    def is_partial(self) -> bool:
        return any(event.bound.place.is_partial for event in self.events)

    @property
    def noted(self) -> list[Fit]:
        """What may need a note. Those that always do come first."""
        fits = (each for each in self._fits.values() if not isinstance(each, Kin))
        return sorted(fits, key=lambda fit: fit.is_tested)

    def words(self, events: slice) -> int:
        parts = (part for event in self.events[events] for part in event.parts)
        return sum(part.size(self._warp_size) for part in parts)

    def place(self, gap: int) -> None:
        """Give each part its words. `gap` words are left after those of the first save."""
        word = 1 + (self.stamp is not None)
        for event in self.events:
            for part in event.parts:
                part.word, word = word, word + part.size(self._warp_size)
            word, gap = word + gap, 0

    def sources(self, event: Event, *, fitting: bool) -> tuple[Source, ...]:
        """For a record whose values are `fitting`, or else have notes."""
        found = []
        for source, part in event.fields:
            if isinstance(part, Fit):
                own = part.source() if fitting else part.noted_source()
                found.append(replace(own, offset=own.offset + source.offset))
            else:
                found.append(replace(source, word=part.word) if part else source)
        return tuple(found)

    def _accepts(self, bound: BoundSave) -> bool:
        first, clock = self.events[0].bound, self._clock(bound)
        most_guards = CELL_WORDS * 32 // self._warp_size if self._schema.has_lanes else 1
        # Its clock is stored as the cycles since the stamp, so it must be read after that.
        is_later = clock is None or (
            self.stamp is not None
            and (self.stamp == first.clock or first.facts.readings.get(self.stamp) == "clock")
            and bound.facts.readings.get(clock) == "clock"
            and bound.visit > first.visit
        )
        pairs = zip(self._schema.fields, bound.stored_values(self._schema), strict=True)
        fits = [self._new_fit(bound, *pair) for pair in pairs]
        early = [bound.save.guard, *(x.value for x in fits if x and not isinstance(x, Kin))]
        return (
            is_later
            and not bound.is_conditional
            and len({*self.guards, bound.save.guard}) <= most_guards
            and all(map(first.knows, early))
        )

    def _add(self, bound: BoundSave) -> None:
        self.events.append(event := Event(bound))
        clock, values = self._clock(bound), bound.stored_values(self._schema)
        for each, value in zip(self._schema.fields, values, strict=True):
            if fit := self._new_fit(bound, each, value):
                self._fits[fit.value] = fit
                self.events[-isinstance(fit, Kin)].parts.append(fit)
            if value != clock:
                event.fields.append(self._field(bound, each, value))
            elif len(self.events) == 1:
                event.fields.append((Source(Origin.STAMP), None))
            else:
                event.parts.append(part := Plain(value, is_clock=True))
                event.fields.append((Source(Origin.STAMP, bits=32), part))

    def _new_fit(self, bound: BoundSave, each: Field, value: Value) -> Fit | None:
        facts, base = bound.facts, bound.facts.sums.get(value, (value, 0))[0]
        if not each.per_lane or facts.is_uniform(value) or self._has_shape(bound, value):
            return None
        if base in self._fits:
            return None
        if base in facts.states and base.type in (Type.U32, Type.U64):
            return Pair(base, None)
        return choose_fit(base, facts.forecasts.get(base), self._fits.values())

    def _has_shape(self, bound: BoundSave, value: Value) -> bool:
        return value in bound.facts.shapes and self._schema.cap is None and not bound.is_conditional

    def _field(self, bound: BoundSave, each: Field, value: Value) -> tuple[Source, Part | None]:
        facts, slot = bound.facts, self._forms.slot
        base, offset = facts.sums.get(value, (value, 0))
        if isinstance(value, Const) and not value.type.is_float:
            return Source(Origin.CONSTANT, offset=int(value.value) % (1 << value.type.bits)), None
        if facts.readings.get(value) == "sm":
            return Source(Origin.SM), None
        if facts.is_uniform(value):
            return Source(Origin.WORDS, bits=value.type.bits, offset=offset), self._part(base)
        if not each.per_lane:
            return Source(Origin.WORDS, bits=value.type.bits), self._part(value, bound.save.guard)
        if not self._has_shape(bound, value):
            return Source(Origin.LANES, offset=offset), self._fits[base]
        shape, index = facts.shapes[value], facts.shapes[value].index.type
        slots = -1 if shape.base is None else slot(shape.base), slot(shape.pattern)
        source = Source(Origin.LANES, 0, index.bits, shape.offset, *slots, shape.scale)
        return replace(source, signed=index.is_signed), self._part(shape.index)

    def _part(self, value: Value, guard: Value | None = None) -> Plain:
        if (value, guard) not in self._plain:
            self._plain[value, guard] = Plain(value, guard)
            self.events[-1].parts.append(self._plain[value, guard])
        return self._plain[value, guard]

    def _clock(self, bound: BoundSave) -> Value | None:
        """The value that a stamp can stand for. In merged streams, it is read at the site."""
        facts, values = bound.facts, bound.stored_values(self._schema)
        for each, value in zip(self._schema.fields, values, strict=True):
            is_leaders = facts.is_uniform(bound.save.guard) and not each.per_lane
            if each.unit in (Unit.CLOCK, Unit.ELAPSED) and (
                facts.readings.get(value) == "clock" or (is_leaders and not self._is_merged)
            ):
                return value
        return None
