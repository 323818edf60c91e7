"""What a trace's folder holds, and how to tell it from any other folder."""

import json
import os
import re
import zlib
from functools import reduce
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from neutrino_lab._version import __version__
from neutrino_lab.errors import TraceError
from neutrino_lab.probes.layout import CELL_WORDS
from neutrino_lab.trace.storage.arrays import METADATA, PARTIAL, ArraySpec, read_json, write_whole

PathLike = str | os.PathLike[str]

FORMAT = "neutrino_lab trace"
FORMAT_VERSION = 1

#: The streams or the table of every map, end to end.
CELLS = ArraySpec("cells", "uint32", CELL_WORDS, 1 << 16, "lz4")
#: The cells, events and dropped records of each warp of every map.
WARPS = ArraySpec("warps", "int64", 3, 1 << 13, "lz4")
#: Lines of JSON. Committing this array commits the launches that it lists.
INDEX = ArraySpec("index", "uint8", 1, 1 << 17, "zstd")

_OWN_FILE = re.compile(rf"({re.escape(METADATA)}|c\.\d+\.0)({re.escape(PARTIAL)})?")


def resolve(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TraceError(f"A trace's path is a string or a Path, such as 'run.zarr', not {path!r}.")
    return Path(os.path.realpath(os.path.expanduser(path)))


def checksum(*arrays: NDArray[Any]) -> int:
    """Ties a map to its rows, as a chunk of another trace passes its own checksum."""
    return reduce(lambda so_far, rows: zlib.crc32(rows.ravel().data, so_far), arrays, 0)


def mark_as_trace(root: Path) -> None:
    attributes = {"format": FORMAT, "format_version": FORMAT_VERSION, "written_by": __version__}
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    write_whole(root / METADATA, json.dumps(group, indent=2).encode())


def trace_attributes(root: Path) -> dict[str, Any] | None:
    """None unless `root` says that it is a trace."""
    try:
        attributes: dict[str, Any] = read_json(root / METADATA)["attributes"]
        return attributes if attributes["format"] == FORMAT else None
    except (FileNotFoundError, NotADirectoryError, LookupError, TypeError, ValueError):
        return None


def check_replaceable(root: Path) -> None:
    """Raise unless replacing `root` would lose nothing but a trace."""
    if not root.exists():
        return
    if not root.is_dir() or (any(root.iterdir()) and trace_attributes(root) is None):
        problem = "exists and is not a trace"
    elif foreign := _foreign_files(root):
        problem = f"holds '{min(foreign).relative_to(root)}', which is no part of a trace"
    elif Path.cwd().is_relative_to(root):
        problem = "holds the working directory"
    else:
        return
    raise TraceError(f"'{root}' {problem}, so it was left alone. Save to another path.")


def _foreign_files(root: Path) -> list[Path]:
    arrays = [path for spec in (CELLS, WARPS, INDEX) if (path := root / spec.name).is_dir()]
    return [
        path
        for folder in (root, *arrays)
        for path in folder.iterdir()
        if path not in arrays and not (_OWN_FILE.fullmatch(path.name) and path.is_file())
    ]
