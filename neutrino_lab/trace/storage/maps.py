"""A map's entry in the index, and its rows in the other two arrays."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.errors import TraceError
from neutrino_lab.probes.layout import ENCODING, ENCODING_VERSION, MapLayout
from neutrino_lab.probes.schema import MapSchema
from neutrino_lab.trace.launch import Map
from neutrino_lab.trace.records import MapRecords
from neutrino_lab.trace.storage import tables
from neutrino_lab.trace.storage.array_writer import ArrayWriter
from neutrino_lab.trace.storage.arrays import CELLS, WARPS, ArraySpec
from neutrino_lab.trace.storage.extents import Extent, StoredStreams
from neutrino_lab.trace.storage.folder import Folder
from neutrino_lab.trace.storage.sharing import Sharer
from neutrino_lab.trace.table import MapTable

Entry = dict[str, Any]

UPGRADE = "Upgrade neutrino-lab to open it."
_CHUNKS_AT_ONCE = 16


def write_map(records: Map, cells: ArrayWriter, warps: ArrayWriter, sharer: Sharer) -> Entry:
    if isinstance(records, MapTable):
        return {
            "encoding": [tables.TABLE_ENCODING, tables.TABLE_ENCODING_VERSION],
            "layout": sharer.share(records.schema),
            "kinds": tables.column_kinds(records),
            "entries": records.entry_count,
            "dropped": records.dropped,
            "cells": cells.append([tables.table_cells(records)]),
        }
    source = records.source
    pieces: Iterable[NDArray[Any]]
    if isinstance(source, StoredStreams):
        rows, pieces = source.warps.pieces(), source.cells.pieces()
    else:
        heads, size = source.heads(), WARPS.chunk_rows * _CHUNKS_AT_ONCE
        starts, pieces = range(0, len(heads.stamp), size), [source.load().cells]
        rows = (np.array([column[at : at + size] for column in heads]).T for at in starts)
    return {
        "encoding": [ENCODING, ENCODING_VERSION],
        "layout": sharer.share(records.layout),
        "shape": records.shape,
        "dropped": records.dropped,
        "warps": warps.append(rows),
        "cells": cells.append(pieces),
    }


def layout_type(folder: Folder, name: str, entry: Entry) -> type:
    """What an entry's `layout` is."""
    if entry["encoding"] == [ENCODING, ENCODING_VERSION]:
        return MapLayout
    if entry["encoding"] == [tables.TABLE_ENCODING, tables.TABLE_ENCODING_VERSION]:
        return MapSchema
    encoding, version = entry["encoding"]
    raise TraceError(
        f"Map '{name}' of the trace '{folder.place}' has the unknown encoding '{encoding}', "
        f"version {version}. {UPGRADE}"
    )


def stored_map(folder: Folder, name: str, entry: Entry, layout: MapLayout | MapSchema) -> Map:
    """A map that holds no records, and reads them when they are used."""
    cells = _extent(folder, CELLS, name, *entry["cells"])
    if isinstance(layout, MapSchema):
        columns = tables.StoredColumns(layout, entry["kinds"], entry["entries"], cells)
        return MapTable(layout, columns, entry["dropped"])
    (blocks, warps), rows = entry["shape"], _extent(folder, WARPS, name, *entry["warps"])
    if min(blocks, warps) < 1 or blocks * warps != len(rows.stored):
        raise ValueError(f"map '{name}' has the wrong number of warps")
    return MapRecords(
        layout, (blocks, warps), partial(StoredStreams, rows, cells), entry["dropped"]
    )


def _extent(
    folder: Folder, spec: ArraySpec, name: str, start: int, count: int, checksums: list[int]
) -> Extent:
    rows, size = range(start, start + count), spec.chunk_rows
    if min(start, count) < 0 or len(checksums) != (count and rows[-1] // size - start // size + 1):
        raise ValueError(f"the checksums of map '{name}' do not cover its rows")
    return Extent(folder, spec, name, rows, checksums, rows)
