"""Read each map of a launch from the buffer that its kernel wrote."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.probes.layout import (
    CELL_WORDS,
    BufferPlan,
    MapLayout,
    Ring,
    Table,
)
from neutrino_lab.probes.schema import HISTOGRAM_BUCKETS, Field, MapSchema
from neutrino_lab.trace.plain import plain_forms, plain_streams
from neutrino_lab.trace.records import MapRecords
from neutrino_lab.trace.streams import Streams
from neutrino_lab.trace.table import MapTable

Words = NDArray[np.uint32]
_SIGN = np.uint64(1 << 63)


def read_map(
    layout: MapLayout,
    blocks: int,
    plan: BufferPlan,
    index: int,
    cells: Words,
    tallies: NDArray[np.int64] | None,
) -> MapRecords | MapTable:
    """`tallies` are the map's own, for each warp, where any may have been written."""
    own = cells[plan.slab_start(index) : plan.slab_start(index + 1)]
    if layout.table:
        return _read_table(layout.schema, layout.table, own.ravel().view(np.uint64))
    if layout.schema.type == "array":
        return MapRecords.from_buffer(layout, blocks, plan, index, cells, tallies)
    assert tallies is not None
    forms = plain_forms(layout.schema, layout.warp_size)
    streams = _read_ring(layout, own.reshape(plan.warps, -1), tallies)
    shape = blocks, plan.warps // blocks
    return MapRecords(replace(layout, forms=forms), shape, streams.load, held_bytes=streams.nbytes)


def _read_table(schema: MapSchema, table: Table, words: NDArray[np.uint64]) -> MapTable:
    entries = words[2:][: table.entries * table.shards * table.entry_words]
    entries = entries.reshape(-1, table.entry_words)
    used = np.flatnonzero(entries[:, 0])
    entries, slot = entries[used], used // table.shards
    if table.slots:
        packed = np.where(slot == table.slots, ~np.uint64(0), entries[:, 0] - np.uint64(1))
    else:
        packed = np.array(table.fixed_keys, np.uint64)[slot]
    keys, rows = np.unique(packed, return_inverse=True)

    columns: dict[str, NDArray[Any]] = {}
    shift, word = 0, 1
    for field in schema.fields:
        if field.role == "key":
            bits = (keys >> np.uint64(shift)).astype(f"u{field.type.bits // 8}")
            values = bits.view(f"i{bits.itemsize}") if field.type.is_signed else bits
            columns[field.name] = values if field.type.bits == 64 else values.astype(np.int64)
            shift += field.type.bits
        else:
            width = HISTOGRAM_BUCKETS if field.role == "histogram" else 1
            merged = _merge(field, entries[:, word : word + width], rows, len(keys))
            columns[field.name] = merged if width > 1 else merged[:, 0]
            word += width
    names = [field.name for field in reversed(schema.fields) if field.role == "key"]
    order = np.lexsort([columns[name] for name in names]) if names else slice(None)
    return MapTable(schema, {name: each[order] for name, each in columns.items()}, int(words[0]))


def _merge(
    field: Field, shards: NDArray[np.uint64], rows: NDArray[np.intp], count: int
) -> NDArray[Any]:
    kind = field.type
    dtype = np.float64 if kind.is_float else np.int64 if kind.is_signed else np.uint64
    merged = np.zeros((count, shards.shape[1]), np.uint64)
    if field.role in ("sum", "histogram"):
        np.add.at(merged.view(dtype), rows, shards.view(dtype))
        return merged.view(dtype)
    # The device keeps the maximum of a rank, which orders as the values do.
    np.maximum.at(merged, rows, shards)
    ranks = ~merged if field.role == "min" else merged
    if kind.is_float:
        return np.where(ranks & _SIGN, ranks ^ _SIGN, ~ranks).view(dtype)
    return (
        (ranks ^ _SIGN).view(dtype)
        if kind.is_signed
        else ranks.view(dtype if kind.bits == 64 else np.int64)
    )


def _read_ring(layout: MapLayout, slabs: Words, tallies: NDArray[np.int64]) -> Streams:
    """Put each ring in order, as ordinary records whose lanes are all written out."""
    schema, lanes, ring = layout.schema, layout.warp_size, Ring.of(layout.schema, layout.warp_size)
    records = slabs[:, CELL_WORDS:].reshape(len(slabs), -1, ring.words)
    owners = lanes if schema.level == "thread" else 1
    numbers = records[..., :owners] | records[..., owners : 2 * owners].astype(np.int64) << 32
    order = np.argsort(np.where(numbers > 0, numbers, np.iinfo(np.int64).max), axis=1)
    # A word of a plane belongs to its lane, and in a warp's ring all words move together.
    records = np.take_along_axis(records, order[..., np.arange(ring.words) % owners], axis=1)
    is_kept = np.take_along_axis(numbers, order, axis=1) > 0
    dropped = np.maximum(numbers.max(1).sum(1), tallies) - is_kept.sum((1, 2))
    event_count = is_kept.any(2).sum(1)
    records, is_kept = records[is_kept.any(2)], is_kept[is_kept.any(2)]

    mask = records[:, ring.starts[1] :][:, : lanes // 32]
    if schema.level == "thread":
        mask = np.packbits(is_kept, axis=1, bitorder="little").view(np.uint32)
    sizes = [field.type.bits // 32 * (lanes if field.per_lane else 1) for field in schema.fields]
    fields = [records[:, at : at + size] for at, size in zip(ring.starts[2:], sizes, strict=True)]
    return plain_streams(schema, slabs[:, :CELL_WORDS], event_count, dropped, mask, fields)
