"""Writing a trace launch by launch."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Self
from weakref import WeakKeyDictionary

from neutrino_lab.errors import TraceError
from neutrino_lab.trace.launch import Launch
from neutrino_lab.trace.metadata import LaunchInfo
from neutrino_lab.trace.storage import maps, places, publishing
from neutrino_lab.trace.storage.array_writer import ArrayWriter
from neutrino_lab.trace.storage.arrays import ARRAYS
from neutrino_lab.trace.storage.folder import Folder, mark_as_trace
from neutrino_lab.trace.storage.index import IndexWriter
from neutrino_lab.trace.table import MapTable


class TraceWriter:
    """Appends launches to a new trace at `path`, which can be opened at any moment.

    Without a path it writes to a temporary folder, which lasts as long as the writer or a launch
    that it gave back. A zip file or a URL cannot grow, so it gets a copy of that folder at `close`.

    A launch is on disk when `append` or `extend` returns. A trace whose writer was never closed
    says so in its notes. Use a writer from one thread at a time.
    """

    def __init__(self, path: places.PathLike | None = None) -> None:
        target = None if path is None else places.resolve(path)
        self._copy_to = target if target and (target.is_zip or not target.is_local) else None
        self._is_open = True
        self._numbers: WeakKeyDictionary[Launch, int] = WeakKeyDictionary()
        self._next_number = 0
        with publishing.explained(target or "in the temporary folder"):
            if self._copy_to:
                publishing.check_replaceable(self._copy_to)
            self.folder = Folder(target if target and not self._copy_to else places.temporary())
            self.path = Path(self.folder.place.path)
            self.path.mkdir(parents=True, exist_ok=True)
            if any(self.path.iterdir()):
                raise TraceError(f"'{self.path}' is not empty. Write the trace to a new folder.")
            self._arrays = [ArrayWriter(self.path, spec) for spec in ARRAYS]
            self._cells, self._warps, index = self._arrays
            self._index = IndexWriter(index)
            mark_as_trace(self.path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def append(self, launch: Launch) -> Launch:
        return self.extend([launch])[0]

    def extend(
        self,
        launches: Iterable[Launch] = (),
        notes: Iterable[str] = (),
        numbers: Iterable[int] | None = None,
    ) -> list[Launch]:
        """Commit launches, and give back equal ones that read their records from the trace.

        The trace lists launches by their distinct `numbers`, which by default count up.
        """
        order = itertools.count(self._next_number) if numbers is None else numbers
        with self._committing():
            numbered = zip(launches, order, strict=numbers is not None)
            stored = [self._store(launch, number) for launch, number in numbered]
            for note in notes:
                self._index.add("note", note)
        return stored

    def amend(self, infos: Mapping[Launch, LaunchInfo]) -> None:
        """Replace the `info` of launches that this writer gave back, in them and in the trace."""
        if not all(launch in self._numbers for launch in infos):
            raise TraceError("Only a launch that this writer gave back can be amended.")
        for launch, info in infos.items():
            launch.info = info
        with self._committing():
            for launch, info in infos.items():
                self._index.add("amend", [self._numbers[launch], self._index.describe(info)])

    def close(self) -> None:
        if not self._is_open:
            return
        # An empty trace needs a commit too.
        self.extend()
        self._is_open = False
        with publishing.explained(self.path):
            for array in self._arrays:
                array.close()
        if self._copy_to:
            with publishing.replacing(self._copy_to) as new:
                publishing.copy(self.path, new)

    @contextmanager
    def _committing(self) -> Iterator[None]:
        if not self._is_open:
            raise TraceError(f"The writer of '{self.path}' is closed, or an earlier write failed.")
        # After a failure the arrays hold half a launch, which must never be committed.
        self._is_open = False
        with publishing.explained(self.path):
            yield
            self._cells.commit()
            self._warps.commit()
            self._index.commit()
        self._is_open = True

    def _store(self, launch: Launch, number: int) -> Launch:
        sharer, entries, stored = self._index.sharer, {}, {}
        for name, records in launch.maps.items():
            entries[name] = maps.write_map(records, self._cells, self._warps, sharer)
            layout = records.schema if isinstance(records, MapTable) else records.layout
            stored[name] = maps.stored_map(self.folder, name, entries[name], layout)
        line = {
            "number": number,
            "info": self._index.describe(launch.info),
            "code": launch.code and sharer.share(launch.code),
            "probes": {name: sharer.share(text) for name, text in launch.probes.items()},
            "maps": entries,
        }
        self._index.add("launch", line)
        result = Launch(launch.info, launch.code, stored, launch.probes)
        self._numbers[result], self._next_number = number, max(self._next_number, number + 1)
        return result
