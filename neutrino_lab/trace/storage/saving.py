"""Saving a whole trace."""

from collections.abc import Iterable, Sequence

from neutrino_lab.trace.launch import Launch
from neutrino_lab.trace.records import MapRecords
from neutrino_lab.trace.storage import places, publishing
from neutrino_lab.trace.storage.extents import StoredStreams
from neutrino_lab.trace.storage.writing import TraceWriter


def save(path: places.PathLike, launches: Sequence[Launch], notes: Iterable[str]) -> None:
    """Write a trace beside `path`, and move it there once it is whole."""
    target = places.resolve(path)
    with publishing.replacing(target) as new:
        is_direct = new.is_local and not new.is_zip
        with TraceWriter(new.path if is_direct else None) as writer:
            stored = writer.extend(launches, notes)
        if not is_direct:
            publishing.copy(writer.path, new)

    # Launches that were opened from this path have just lost their files. Tables stay in memory.
    writer.folder.place = places.Zipped(target) if target.is_zip else target
    address = str(target)
    for before, after in zip(launches, stored, strict=True):
        for records, copy in zip(before.maps.values(), after.maps.values(), strict=True):
            if isinstance(records, MapRecords) and isinstance(copy, MapRecords):
                old = records.source
                if isinstance(old, StoredStreams) and str(old.cells.folder.place) == address:
                    records.source = copy.source
