"""Opening a trace. The index is read at once, and each map's records when first used."""

import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.errors import TraceError
from neutrino_lab.probes.layout import ENCODING, ENCODING_VERSION, MapLayout
from neutrino_lab.probes.schema import MapSchema
from neutrino_lab.trace.launch import Launch, Map
from neutrino_lab.trace.metadata import (
    AddressSpace,
    Device,
    KernelCode,
    LaunchInfo,
    Origin,
    Site,
    Tensor,
    Variant,
)
from neutrino_lab.trace.records import MapRecords, Streams
from neutrino_lab.trace.storage import folder, tables
from neutrino_lab.trace.storage.arrays import METADATA, ArrayReader
from neutrino_lab.trace.table import MapTable

T = TypeVar("T")

_UNFINISHED = "The run that wrote this trace had not finished, so later launches may be missing."
_DAMAGED_OR_REPLACED = "is damaged, or was replaced after it was opened"
_UPGRADE = "Upgrade neutrino-lab to open it."


def read(path: folder.PathLike) -> tuple[list[Launch], list[str]]:
    """The launches and the notes of the trace at `path`."""
    root = folder.resolve(path)
    with _explained(root, "is damaged"):
        _check_format(root)
        return _Reader(root).launches_and_notes()


def _check_format(root: Path) -> None:
    if not root.exists():
        raise TraceError(f"There is no trace at '{root}'. Trace.save writes one.")
    if (attributes := folder.trace_attributes(root)) is None:
        raise TraceError(
            f"'{root}' is not a neutrino_lab trace, or its {METADATA} is missing or damaged. "
            "Give the folder that Trace.save wrote."
        )
    if attributes["format_version"] > folder.FORMAT_VERSION:
        raise TraceError(
            f"The trace '{root}' has format version {attributes['format_version']}, "
            f"and the newest known here is {folder.FORMAT_VERSION}. {_UPGRADE}"
        )


class _Reader:
    def __init__(self, root: Path) -> None:
        self._root = root
        # The index comes first: a live writer has committed all the rows that it refers to.
        self._index = ArrayReader(root, folder.INDEX)
        self._warps = ArrayReader(root, folder.WARPS)
        self._cells = ArrayReader(root, folder.CELLS)

    def launches_and_notes(self) -> tuple[list[Launch], list[str]]:
        text = self._index.read(0, self._index.rows).tobytes()
        if zlib.crc32(text) != self._index.attributes.get("crc32", 0):
            raise ValueError("its index fails its checksum")
        entries: dict[str, list[Any]] = {"object": [], "launch": [], "note": [], "end": []}
        for kind, value in map(json.loads, text.splitlines()):
            entries[kind].append(value)
        objects = _Objects(dict(entries["object"]))
        launches = [self._launch(entry, objects) for entry in entries["launch"]]
        return launches, entries["note"] + ([] if entries["end"] else [_UNFINISHED])

    def _launch(self, entry: dict[str, Any], objects: "_Objects") -> Launch:
        info = {key: _as_tuples(value) for key, value in entry["info"].items()}
        for key, kind in (("variant", Variant), ("origin", Origin)):
            if info.get(key):
                info[key] = kind(**info[key])
        if space := info.get("address_space"):
            tensors = tuple(Tensor(**each) for each in space["tensors"])
            info["address_space"] = AddressSpace(tensors, space["allocations"])
        info["device"] = objects.shared(info["device"], lambda data: Device(**data))
        return Launch(
            LaunchInfo(**info),
            entry["code"] and objects.shared(entry["code"], objects.code),
            {name: self._map(name, stored, objects) for name, stored in entry["maps"].items()},
            objects.texts(entry["probes"]),
        )

    def _map(self, name: str, entry: dict[str, Any], objects: "_Objects") -> Map:
        if entry["encoding"] == [tables.TABLE_ENCODING, tables.TABLE_ENCODING_VERSION]:
            schema = objects.shared(entry["schema"], MapSchema.from_dict)
            read = partial(self._load_cells, name, entry)
            columns = tables.StoredColumns(schema, entry["kinds"], entry["entries"], read)
            return MapTable(schema, columns, entry["dropped"])
        if entry["encoding"] != [ENCODING, ENCODING_VERSION]:
            encoding, version = entry["encoding"]
            raise TraceError(
                f"Map '{name}' of the trace '{self._root}' has the unknown encoding "
                f"'{encoding}', version {version}. {_UPGRADE}"
            )
        blocks, warps = entry["shape"]
        if min(blocks, warps) < 1:
            raise ValueError(f"map '{name}' has no warps")
        layout = objects.shared(entry["layout"], MapLayout.from_dict)
        load = partial(self._load, name, entry, blocks * warps)
        return MapRecords(layout, (blocks, warps), load, entry["dropped"])

    def _load(self, name: str, entry: dict[str, Any], warps: int) -> Streams:
        with _explained(self._root, _DAMAGED_OR_REPLACED):
            counts = self._warps.read(entry["first_warp"], warps)
            cell_count, event_count, dropped = np.ascontiguousarray(counts.T)
            # The decoder trusts these. Every stream has a header, and every event a cell.
            sound = (event_count >= 0) & (event_count < cell_count) & (dropped >= 0)
            if not sound.all() or cell_count.sum(dtype=np.float64) > self._cells.rows:
                raise ValueError(f"the counts of map '{name}' are inconsistent")
        cells = self._load_cells(name, entry, int(cell_count.sum()), counts)
        return Streams(cells, cell_count, event_count, dropped)

    def _load_cells(
        self, name: str, entry: dict[str, Any], count: int, *also_checked: NDArray[Any]
    ) -> NDArray[Any]:
        with _explained(self._root, _DAMAGED_OR_REPLACED):
            cells = self._cells.read(entry["first_cell"], count)
            if folder.checksum(*also_checked, cells) != entry["crc32"]:
                raise ValueError(f"the records of map '{name}' fail their checksum")
        return cells


def _as_tuples(value: Any) -> Any:
    """JSON has lists for the metadata's tuples."""
    if isinstance(value, dict):
        return {key: _as_tuples(each) for key, each in value.items()}
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


class _Objects:
    """The values that the index stores once, by hash."""

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values
        self._built: dict[str, Any] = {}

    def shared(self, key: str, build: Callable[[Any], T]) -> T:
        if key not in self._built:
            self._built[key] = build(self._values[key])
        built: T = self._built[key]
        return built

    def texts(self, keys: dict[str, str]) -> dict[str, str]:
        return {name: self._values[key] for name, key in keys.items()}

    def code(self, data: dict[str, Any]) -> KernelCode:
        parts = {
            "assembly": self._values[data["assembly"]],
            "sources": self.texts(data["sources"]),
            "sites": tuple(Site(**site) for site in data["sites"]),
            "regions": tuple(data.get("regions", ())),
        }
        return KernelCode(**data | parts)


@contextmanager
def _explained(root: Path, verdict: str) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise TraceError(f"There is no permission to read '{error.filename}'.") from None
    except (OSError, ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        detail = error if isinstance(error, OSError | ValueError) else "its metadata is malformed"
        raise TraceError(
            f"The trace '{root}' {verdict}: {detail}. Open a whole copy of it, or record it again."
        ) from None
