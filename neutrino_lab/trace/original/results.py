"""One launch's `.bin` file: its header, and its maps as streams of cells."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.probes.layout import CELL_WORDS, MapLayout
from neutrino_lab.probes.schema import Field, MapSchema, Unit
from neutrino_lab.trace.metadata import Dim3
from neutrino_lab.trace.original.declared import Declared
from neutrino_lab.trace.plain import plain_forms, plain_streams
from neutrino_lab.trace.records import MapRecords
from neutrino_lab.trace.storage.folder import explained
from neutrino_lab.trace.storage.places import Place
from neutrino_lab.trace.streams import Cells, Streams

_HEADER, _SECTION = struct.Struct("<8I"), struct.Struct("<2Q")
_PIECE_BYTES = 1 << 24
_SM_FIELDS = ("cuid", "smid", "sm")
_NO_READING = np.iinfo(np.uint64).max


@dataclass(frozen=True)
class Section:
    """A map's slots, indexed `[block, thread or warp, record]`."""

    file: Place
    schema: MapSchema
    record_bytes: int
    offset: int
    blocks: int
    threads: int
    warp_size: int
    slots: int

    @property
    def warps(self) -> int:
        return -(-self.threads // self.warp_size)

    @property
    def block_bytes(self) -> int:
        units = self.threads if self.schema.level == "thread" else self.warps
        return units * self.slots * self.record_bytes

    def records(self) -> MapRecords:
        forms = plain_forms(self.schema, self.warp_size)
        layout = MapLayout(self.schema, self.warp_size, forms, 0, False, False)
        return MapRecords(layout, (self.blocks, self.warps), self._load, 0)

    def _load(self) -> Streams:
        step = max(1, _PIECE_BYTES // max(1, self.block_bytes))
        with explained(self.file):
            pieces = [
                self._streams(range(first, min(first + step, self.blocks)))
                for first in range(0, self.blocks, step)
            ]
        streams = Streams(
            *map(np.concatenate, zip(*(vars(p).values() for p in pieces), strict=True))
        )
        # A warp with no records has no start, and must not move the map's origins.
        starts, has_records = (
            streams.cell_count.cumsum() - streams.cell_count,
            streams.event_count > 0,
        )
        streams.cells[starts[~has_records]] = streams.cells[starts[has_records.argmax()]]
        return streams

    def _streams(self, blocks: range) -> Streams:
        words = self._words(blocks)
        # Unused slots are all zero. So a record of zeros shows only if another follows it.
        is_kept: Any = np.logical_or.accumulate(np.flip(words.any(2), 1), 1)[:, ::-1]
        is_event = is_kept.any(2)
        event_count, events, lanes = is_event.sum(1), words[is_event], is_kept[is_event]

        fields, word = {}, 0
        for field in sorted(self.schema.fields, key=lambda field: -field.type.bits):
            fields[field] = events[:, word : (word := word + field.type.bits // 32)]
        headers = _headers(fields, lanes, event_count)
        if self.schema.level == "warp":
            lanes = np.ones((len(events), self.warp_size), np.bool_)
        masks = np.packbits(lanes, 1, "little").view(np.uint32)
        planes = [
            fields[field].reshape(len(events), math.prod(fields[field].shape[1:]))
            for field in self.schema.fields
        ]
        return plain_streams(self.schema, headers, event_count, 0 * event_count, masks, planes)

    def _words(self, blocks: range) -> Cells:
        """Indexed `[warp, record, word, lane]`, with one lane in a warp's map."""
        span = (self.offset + end * self.block_bytes for end in (blocks.start, blocks.stop))
        lanes, size = self.warp_size if self.schema.level == "thread" else 1, self.record_bytes // 4
        slots = np.zeros((len(blocks), self.warps * lanes * self.slots * size), np.uint32)
        stored = np.frombuffer(self.file.read(*span), "<u4")
        slots[:, : self.block_bytes // 4] = stored.reshape(len(blocks), self.block_bytes // 4)
        return slots.reshape(len(blocks) * self.warps, lanes, self.slots, size).transpose(
            0, 2, 3, 1
        )


@dataclass(frozen=True)
class Result:
    grid_dim: Dim3
    block_dim: Dim3
    shared_bytes: int
    sections: list[Section]


def read_result(file: Place, maps: Sequence[Declared]) -> Result:
    """Reads the header alone. Raises ValueError if the file's size is not what that says."""
    head = file.read(0, length := _HEADER.size + len(maps) * _SECTION.size)
    if len(head) < length:
        raise ValueError("it is cut short")
    gx, gy, gz, bx, by, bz, shared_bytes, count = _HEADER.unpack_from(head)
    if count != len(maps) or not (blocks := gx * gy * gz) or not (threads := bx * by * bz):
        raise ValueError("its header does not match probe.toml")
    sizes, offsets = zip(*_SECTION.iter_unpack(head[_HEADER.size :]), strict=True)
    ends, sections = [*offsets[1:], file.fs.size(file.path)], []
    for (schema, record_bytes), size, offset, end in zip(maps, sizes, offsets, ends, strict=True):
        # The artifact has no divisor, and its earliest version gives the whole section's size.
        divisor, unit_bytes = divmod(size, 1 << 32)
        forms = [
            Section(
                file,
                schema,
                record_bytes,
                offset,
                blocks,
                threads,
                lanes,
                unit_bytes // record_bytes,
            )
            for lanes in ([divisor] if divisor in (32, 64) else [32, 64])
        ]
        if not divisor and size == end - offset:
            slot_bytes = blocks * replace(forms[0], slots=1).block_bytes
            forms.append(replace(forms[0], slots=size // slot_bytes))
        if not (fitting := [each for each in forms if blocks * each.block_bytes == end - offset]):
            raise ValueError("it is cut short, or does not match probe.toml")
        sections.append(fitting[0])
    # Only a warp's map tells how wide a warp is.
    lanes = max(section.warp_size for section in sections)
    sections = [replace(section, warp_size=lanes) for section in sections]
    return Result((gx, gy, gz), (bx, by, bz), shared_bytes, sections)


def unrecorded(schemas: Sequence[MapSchema]) -> tuple[str, ...]:
    """The original has no header for a warp, so only `block_sched` tells where and when it ran."""
    has_sm = all(any(field.name in _SM_FIELDS for field in each.fields) for each in schemas)
    has_start = all(
        any(field.name == "start" and field.unit is Unit.CLOCK for field in each.fields)
        for each in schemas
    )
    return ("sm",) * (not has_sm) + ("start_clock",) * (not has_start) + ("start_time",)


def _headers(
    fields: dict[Field, Cells], lanes: NDArray[np.bool_], event_count: NDArray[np.int64]
) -> Cells:
    """Each warp's SM, and its earliest readings of the clocks, which give a map its origins."""
    has_records = event_count > 0
    firsts = (event_count.cumsum() - event_count)[has_records]

    def least(chosen: list[Field]) -> NDArray[Any]:
        values = np.full(lanes.shape, _NO_READING if chosen else 0, np.uint64)
        for field in chosen:
            words = fields[field].astype(np.uint64)
            value = words[:, 0] | words[:, 1] << 32 if field.type.bits == 64 else words[:, 0]
            np.minimum(values, value, out=values, where=lanes)
        return np.minimum.reduceat(values.min(1), firsts)

    sm = least([field for field in fields if field.name in _SM_FIELDS][:1])
    clock, time = (
        least([field for field in fields if field.unit is unit]) for unit in (Unit.CLOCK, Unit.TIME)
    )
    headers = np.zeros((len(event_count), CELL_WORDS), np.uint32)
    headers[has_records] = np.stack([sm & 0xFFFF | clock >> 32 << 16, clock, time, time >> 32], 1)
    return headers
