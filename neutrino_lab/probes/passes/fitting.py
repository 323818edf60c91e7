"""Compression: the few words that stand for a value in every lane, and the test that they do.

A route's forecast only chooses what to try. Values that fail their test get a note instead.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from neutrino_lab.probes.builder import u32
from neutrino_lab.probes.ir import TRUE, Value, wrap
from neutrino_lab.probes.layout import SPACED_VALUE_BITS, Origin, Source
from neutrino_lab.probes.passes.lanes import Lanes
from neutrino_lab.probes.passes.places import Forecast
from neutrino_lab.probes.schema import Type

Encoded = tuple[list[Value], Value]


@dataclass(eq=False)
class Fit(ABC):
    """How one value is stored."""

    value: Value
    forecast: Forecast | None
    #: The slot of its note, and where its words start in the record.
    slot: int = field(default=-1, init=False)
    word: int = field(default=0, init=False)
    is_tested: ClassVar[bool] = True

    def size(self, warp_size: int) -> int:
        return 2

    @abstractmethod
    def encode(self, lanes: Lanes, *, by_lane: bool) -> Encoded:
        """Its words, and whether they are right for this lane.

        With `by_lane`, the decoder will know which lane wrote them. It assumes lane 0 otherwise.
        """

    def source(self) -> Source:
        return self.noted_source()

    def noted_source(self) -> Source:
        """Where any test of its record has failed."""
        return Source(Origin.LANES, base=self.slot)


class Noted(Fit):
    """It always has a note."""

    is_tested = False

    def size(self, warp_size: int) -> int:
        return 0

    def encode(self, lanes: Lanes, *, by_lane: bool) -> Encoded:
        return [], TRUE


@dataclass(eq=False)
class Rows(Fit):
    """Rows of `width` lanes that lie `stride` apart. Several rows also store their pitch."""

    width: int
    stride: int

    def size(self, warp_size: int) -> int:
        return 2 + (self.width < warp_size)

    def encode(self, lanes: Lanes, *, by_lane: bool) -> Encoded:
        emit, first, column = lanes.emit, self.value, lanes.lane
        pitch: list[Value] = []
        fits: Value = TRUE
        if self.width < lanes.warp_size:
            low, column = emit.cast(first, Type.U32), emit.binary("and", column, self.width - 1)
            pitch = [emit.binary("sub", *(lanes.shuffle(low, u32(n)) for n in (self.width, 0)))]
            row = emit.binary("shr", lanes.lane, self.width.bit_length() - 1)
            first = emit.op("signed_offset", Type.U64, first, emit.op("neg", Type.U32, row), *pitch)
            # An absent lane can give each of the others a different pitch.
            fits = TRUE if lanes.converged else lanes.agree(pitch)
        if self.stride:
            first = emit.op("signed_offset", Type.U64, first, column, wrap(-self.stride, Type.S32))
        words = emit.words(self.value if by_lane else first)
        return words + pitch, emit.both(fits, lanes.agree(emit.words(first)))

    def source(self) -> Source:
        shift = self.width.bit_length() - 1
        return Source(
            Origin.ROWS, self.word, 64, scale=self.stride, shift=shift, pitch=self.word + 2
        )


class Spaced(Fit):
    """Evenly spaced, by a short stride that lanes 0 and 1 show."""

    def encode(self, lanes: Lanes, *, by_lane: bool) -> Encoded:
        emit, (low, high) = lanes.emit, [*lanes.emit.words(self.value), u32(0)][:2]
        first, second = (lanes.shuffle(low, u32(lane)) for lane in (0, 1))
        shift = SPACED_VALUE_BITS - 32
        packed = emit.binary("shl", emit.binary("sub", second, first), shift)
        # Absent lanes give any stride, and a long one is cut. The test is of what will be decoded.
        stride = emit.cast(emit.binary("shr", emit.cast(packed, Type.S32), shift), Type.U32)
        words = [
            emit.binary("sub", low, emit.binary("mul", stride, lanes.lane)),
            emit.add(packed, high),
        ]
        return words, emit.both(lanes.agree(words), emit.binary("lt", high, 1 << shift))

    def source(self) -> Source:
        return Source(Origin.SPACED, self.word, 64)


class Pair(Fit):
    """One of two small values, as a count is where some lanes took a branch."""

    def size(self, warp_size: int) -> int:
        return 2 + warp_size // 32

    def encode(self, lanes: Lanes, *, by_lane: bool) -> Encoded:
        emit, (low, high) = lanes.emit, [*lanes.emit.words(self.value), u32(0)][:2]
        first = lanes.shuffle(low, lanes.leader)
        others = lanes.ballot(emit.binary("ne", low, first))
        other = lanes.shuffle(low, emit.op("top_bit", Type.U32, emit.binary("or", others, 1)))
        is_either = emit.either(emit.binary("eq", low, first), emit.binary("eq", low, other))
        return [first, other, *emit.words(others)], emit.both(is_either, emit.binary("eq", high, 0))

    def source(self) -> Source:
        return Source(Origin.PAIR, self.word, 32)


@dataclass(eq=False)
class Shifted(Fit):
    """Its `model` plus a known `distance`."""

    model: Fit
    distance: int

    def size(self, warp_size: int) -> int:
        return 0

    def encode(self, lanes: Lanes, *, by_lane: bool) -> Encoded:
        expected = lanes.emit.add(self.model.value, wrap(self.distance, Type.U64))
        return [], lanes.emit.binary("eq", self.value, expected)

    def source(self) -> Source:
        source = self.model.source()
        return replace(source, offset=source.offset + self.distance)


@dataclass(eq=False)
class Parallel(Fit):
    """Its `model`, which has a note, plus one amount in all lanes."""

    model: Fit

    def encode(self, lanes: Lanes, *, by_lane: bool) -> Encoded:
        words = lanes.emit.words(lanes.emit.binary("sub", self.value, self.model.value))
        return words, lanes.agree(words)

    def source(self) -> Source:
        return Source(Origin.LANES, self.word, 64, base=self.model.slot)


@dataclass(eq=False)
class Kin(Fit):
    """Proven to have the pattern of its `model`. It needs neither a test nor a note."""

    model: Fit
    is_tested = False

    def encode(self, lanes: Lanes, *, by_lane: bool) -> Encoded:
        assert by_lane
        return lanes.emit.words(self.value), TRUE

    def source(self) -> Source:
        fit = self.model
        while isinstance(fit, Shifted | Parallel):
            fit = fit.model
        if isinstance(fit, Rows):
            return replace(fit.source(), word=self.word)
        return Source(Origin.LANES, self.word, 64, pattern=fit.slot)

    def noted_source(self) -> Source:
        return Source(Origin.LANES, self.word, 64, pattern=self.model.slot)


def choose_fit(value: Value, forecast: Forecast | None, earlier: Iterable[Fit]) -> Fit:
    """`earlier` are those of the same record."""
    if forecast is None:
        return Spaced(value, None)
    models = [
        (each, each.forecast.kin, forecast.samples - each.forecast.samples)
        for each in earlier
        if each.forecast and not isinstance(each, Kin)
    ]
    for model, kin, _ in models:
        if kin and kin == forecast.kin:
            return Kin(value, forecast, model)
    for model, _, distances in models:
        if (distances == distances[0, 0]).all():
            return Shifted(value, forecast, model, int(distances[0, 0]))
    if rows := forecast.rows:
        return Rows(value, forecast, *rows)
    for model, _, distances in models:
        if isinstance(model, Noted) and not np.diff(distances).any():
            return Parallel(value, forecast, model)
    return Noted(value, forecast)
