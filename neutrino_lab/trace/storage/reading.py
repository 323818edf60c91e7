"""Opening one trace. The index is read at once, and records whenever they are used."""

from typing import Any

from neutrino_lab.errors import TraceError
from neutrino_lab.trace.collector import collector_paused
from neutrino_lab.trace.launch import Launch, Map
from neutrino_lab.trace.metadata import KernelCode
from neutrino_lab.trace.storage import maps
from neutrino_lab.trace.storage.arrays import CELLS, WARPS
from neutrino_lab.trace.storage.folder import FORMAT_VERSION, Folder, explained, trace_attributes
from neutrino_lab.trace.storage.index import read_index, read_info
from neutrino_lab.trace.storage.places import Place
from neutrino_lab.trace.storage.sharing import Shared

Contents = tuple[list[Launch], list[str]]

_UNFINISHED = "The run that wrote this trace had not finished, so later launches may be missing."
_SOURCES = dict[str, str]


def read(place: Place) -> Contents:
    """The launches and the notes of a trace."""
    with explained(place), collector_paused():
        if (version := (trace_attributes(place) or {})["format_version"]) > FORMAT_VERSION:
            raise TraceError(
                f"The trace '{place}' has format version {version}, and the newest known here is "
                f"{FORMAT_VERSION}. {maps.UPGRADE}"
            )
        folder = Folder(place)
        # The index comes first: a live writer has committed all the rows that it refers to.
        lines, is_whole = read_index(folder)
        _check_rows(folder, [entry for line in lines["launch"] for entry in line["maps"].values()])
        shared, amended = Shared(lines["shared"]), dict(lines["amend"])

        def stored_map(name: str, entry: maps.Entry) -> Map:
            layout = shared.build(maps.layout_type(folder, name, entry), entry["layout"])
            return maps.stored_map(folder, name, entry, layout)

        launches = [
            Launch(
                read_info(shared, amended.get(line["number"], line["info"])),
                shared.build(KernelCode, line["code"]),
                {name: stored_map(name, entry) for name, entry in line["maps"].items()},
                shared.build(_SOURCES, line["probes"]),
            )
            for line in sorted(lines["launch"], key=lambda line: line["number"])
        ]
        return launches, lines["note"] + ([] if is_whole else [_UNFINISHED])


def _check_rows(folder: Folder, entries: list[dict[str, Any]]) -> None:
    for spec in (CELLS, WARPS):
        rows, is_whole = folder.size(spec)
        extents = (entry[spec.name] for entry in entries if spec.name in entry)
        if is_whole and any(start + count > rows for start, count, _ in extents):
            raise ValueError(f"array '{spec.name}' is truncated")
