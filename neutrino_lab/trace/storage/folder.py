"""Reading the arrays of a trace's folder, and telling it from any other folder."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from neutrino_lab._version import __version__
from neutrino_lab.errors import TraceError
from neutrino_lab.trace.storage.array_writer import write_whole
from neutrino_lab.trace.storage.arrays import METADATA, ArraySpec
from neutrino_lab.trace.storage.places import Place

FORMAT = "neutrino_lab trace"
FORMAT_VERSION = 1

# zipfile raises RuntimeError where a damaged entry seems encrypted, or compressed in a new way.
_DAMAGE = (OSError, ValueError, BadZipFile, zlib.error, EOFError, RuntimeError)
_MALFORMED = (LookupError, TypeError, AttributeError, OverflowError)


class Folder:
    """Damage raises ValueError or OSError, which `explained` puts in words."""

    def __init__(self, place: Place) -> None:
        self.place = place
        # Small launches share a chunk, and are mostly read in order.
        self._latest: dict[str, tuple[int, NDArray[Any]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Folder, (self.place,)

    def size(self, spec: ArraySpec) -> tuple[int, bool]:
        """The rows in an array's chunks, all of which are there, and whether it is whole."""
        metadata = read_json(self.place / spec.name / METADATA)
        rows, is_whole = metadata["shape"][0], metadata["attributes"]["whole"]
        if metadata != spec.metadata(rows, is_whole) or rows < 0:
            raise ValueError(f"{spec.name}/{METADATA} was changed")
        present = {f"{spec.name}/{name}" for name in (self.place / spec.name).names()}
        for name in map(spec.chunk_name, range(-(-rows // spec.chunk_rows))):
            if name not in present:
                raise ValueError(f"chunk {name} is missing")
        return rows, is_whole

    def rows(self, spec: ArraySpec, number: int, within: slice) -> NDArray[Any]:
        """Rows of one chunk, or as many of them as its tail has so far."""
        with suppress(FileNotFoundError):
            return self._chunk(spec, number)[within]
        with suppress(FileNotFoundError):
            span = within.start * spec.row_bytes, within.stop * spec.row_bytes
            content = (self.place / spec.tail_name(number)).read(*span)
            return np.frombuffer(content, spec.dtype).reshape(-1, spec.columns)
        # A live writer may just have put the chunk in its tail's place.
        return self._chunk(spec, number)[within]

    def all_chunks(self, spec: ArraySpec) -> Iterator[NDArray[Any]]:
        with suppress(FileNotFoundError):
            for number in count():
                yield (rows := self.rows(spec, number, slice(0, spec.chunk_rows)))
                if len(rows) < spec.chunk_rows:
                    return

    def _chunk(self, spec: ArraySpec, number: int) -> NDArray[Any]:
        latest = self._latest.get(spec.name)
        if latest and latest[0] == number:
            return latest[1]
        name = spec.chunk_name(number)
        if (chunk := spec.decompress((self.place / name).read())) is None:
            raise ValueError(f"chunk {name} fails its checksum")
        self._latest[spec.name] = number, chunk
        return chunk


@contextmanager
def explained(place: Place, verdict: str = "is damaged") -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise TraceError(f"There is no permission to read '{error.filename or place}'.") from None
    except (*_DAMAGE, *_MALFORMED) as error:
        if not place.outermost.exists():
            raise TraceError(
                f"The trace '{place}' was removed, or this machine cannot reach it. A cluster's "
                "workers need a shared folder or a URL: save the trace there, and open that."
            ) from None
        detail = error if isinstance(error, _DAMAGE) else "its metadata is malformed"
        raise TraceError(
            f"The trace '{place}' {verdict}: {detail}. Open a whole copy of it, or record it again."
        ) from None


def read_json(place: Place) -> Any:
    try:
        return json.loads(place.read())
    except (ValueError, RecursionError):
        raise ValueError(f"{place.parent.name}/{place.name} is not JSON") from None


def mark_as_trace(root: Path) -> None:
    attributes = {"format": FORMAT, "format_version": FORMAT_VERSION, "written_by": __version__}
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    write_whole(root / METADATA, json.dumps(group, indent=2).encode())


def trace_attributes(root: Place) -> dict[str, Any] | None:
    """None unless `root` says that it is a trace."""
    try:
        attributes: dict[str, Any] = read_json(root / METADATA)["attributes"]
        return attributes if attributes["format"] == FORMAT else None
    except (FileNotFoundError, NotADirectoryError, LookupError, TypeError, ValueError):
        return None
