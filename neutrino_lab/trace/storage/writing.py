"""Writing a trace: launch by launch, or whole in place of an older one."""

import hashlib
import json
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from neutrino_lab.errors import TraceError
from neutrino_lab.probes.layout import ENCODING, ENCODING_VERSION
from neutrino_lab.trace.launch import Launch, Map
from neutrino_lab.trace.metadata import KernelCode
from neutrino_lab.trace.records import MapRecords
from neutrino_lab.trace.storage import folder, tables
from neutrino_lab.trace.storage.arrays import ArrayWriter
from neutrino_lab.trace.table import MapTable


class TraceWriter:
    """Appends launches to a new trace at `path`, which can be opened at any moment.

    A launch is on disk when `append` or `extend` returns. A trace whose writer was never closed
    says so in its notes. Use a writer from one thread at a time.
    """

    def __init__(self, path: folder.PathLike) -> None:
        self.path = folder.resolve(path)
        self._is_open = True
        self._index_checksum = 0
        self._stored: set[str] = set()
        self._shared: dict[int, tuple[Any, str]] = {}
        with _explained(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            if any(self.path.iterdir()):
                raise TraceError(f"'{self.path}' is not empty. Write the trace to a new folder.")
            self._cells = ArrayWriter(self.path, folder.CELLS)
            self._warps = ArrayWriter(self.path, folder.WARPS)
            self._index = ArrayWriter(self.path, folder.INDEX)
            folder.mark_as_trace(self.path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def append(self, launch: Launch) -> None:
        self.extend([launch])

    def extend(self, launches: Iterable[Launch] = (), notes: Iterable[str] = ()) -> None:
        """Commit several launches at once, which costs far less than a commit for each."""
        with self._committing():
            for launch in launches:
                self._add_entry("launch", self._store_launch(launch))
            for note in notes:
                self._add_entry("note", note)

    def close(self) -> None:
        if self._is_open:
            with self._committing():
                self._add_entry("end", None)
            self._is_open = False

    @contextmanager
    def _committing(self) -> Iterator[None]:
        if not self._is_open:
            raise TraceError(f"The writer of '{self.path}' is closed, or an earlier write failed.")
        # After a failure the arrays hold half a launch, which must never be committed.
        self._is_open = False
        with _explained(self.path):
            yield
            self._cells.commit()
            self._warps.commit()
            self._index.commit(crc32=self._index_checksum)
        self._is_open = True

    def _store_launch(self, launch: Launch) -> dict[str, Any]:
        return {
            "info": vars(launch.info) | {"device": self._store(vars(launch.info.device))},
            "code": launch.code and self._store_shared(launch.code, self._describe_code),
            "probes": {name: self._store(source) for name, source in launch.probes.items()},
            "maps": {name: self._store_map(records) for name, records in launch.maps.items()},
        }

    def _store_map(self, records: Map) -> dict[str, Any]:
        common = {"first_cell": self._cells.rows, "dropped": records.dropped}
        if isinstance(records, MapTable):
            return self._store_table(records) | common
        return self._store_streams(records) | common

    def _store_table(self, table: MapTable) -> dict[str, Any]:
        self._cells.append(cells := tables.table_cells(table))
        return {
            "encoding": [tables.TABLE_ENCODING, tables.TABLE_ENCODING_VERSION],
            "schema": self._store_shared(table.schema, asdict),
            "kinds": tables.column_kinds(table),
            "entries": table.entry_count,
            "crc32": folder.checksum(cells),
        }

    def _store_streams(self, records: MapRecords) -> dict[str, Any]:
        streams = records.streams
        columns = (streams.cell_count, streams.event_count, streams.dropped)
        counts = np.stack(columns, 1, dtype=folder.WARPS.dtype)
        cells = np.ascontiguousarray(streams.cells, folder.CELLS.dtype)
        entry = {
            "encoding": [ENCODING, ENCODING_VERSION],
            "layout": self._store_shared(records.layout, asdict),
            "shape": records.shape,
            "first_warp": self._warps.rows,
            "crc32": folder.checksum(counts, cells),
        }
        self._warps.append(counts)
        self._cells.append(cells)
        return entry

    def _describe_code(self, code: KernelCode) -> dict[str, Any]:
        sources = {file: self._store(text) for file, text in code.sources.items()}
        return vars(code) | {"assembly": self._store(code.assembly), "sources": sources}

    def _store_shared(self, value: Any, describe: Callable[[Any], Any]) -> str:
        """Store what many launches share, without serialising it for each."""
        if id(value) not in self._shared:
            # Holding the value keeps its id from being used again.
            self._shared[id(value)] = value, self._store(describe(value))
        return self._shared[id(value)][1]

    def _store(self, value: Any) -> str:
        """Store a value once, and return the hash that names it."""
        key = hashlib.blake2b(_to_json(value), digest_size=12).hexdigest()
        if key not in self._stored:
            self._stored.add(key)
            self._add_entry("object", [key, value])
        return key

    def _add_entry(self, kind: str, value: Any) -> None:
        line = _to_json([kind, value]) + b"\n"
        self._index_checksum = zlib.crc32(line, self._index_checksum)
        self._index.append(np.frombuffer(line, np.uint8)[:, None])


def save(path: folder.PathLike, launches: Iterable[Launch], notes: Iterable[str]) -> Path:
    """Write a trace beside `path`, and move it there once it is whole."""
    target = folder.resolve(path)
    with _explained(target):
        folder.check_replaceable(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=".saving-", dir=target.parent))
        new, old = staging / "new", staging / "old"
        try:
            with TraceWriter(new) as writer:
                writer.extend(launches, notes)
            folder.check_replaceable(target)
            if target.exists():
                target.rename(old)
            new.rename(target)
        finally:
            if old.exists() and new.exists():
                old.rename(target)
            shutil.rmtree(staging, ignore_errors=True)
    return target


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, TraceError) as error:
        # A writer's error is worded again, so that `save` names its path and not the one beside it.
        cause = error if isinstance(error, OSError) else error.__cause__
        if not isinstance(cause, OSError):
            raise
        raise TraceError(
            f"Cannot write the trace '{path}': {cause.strerror or cause}. "
            "Choose a folder that you can write to and that has room."
        ) from cause


def _to_json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), default=_as_plain).encode()


def _as_plain(value: Any) -> Any:
    return vars(value) if is_dataclass(value) else np.asarray(value).item()
