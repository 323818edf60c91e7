"""The lines of JSON that list a trace's launches. docs/storage.md describes each kind."""

import json
import zlib
from collections import defaultdict
from typing import Any

import numpy as np

from neutrino_lab.trace.metadata import LaunchInfo
from neutrino_lab.trace.storage.array_writer import ArrayWriter
from neutrino_lab.trace.storage.arrays import INDEX
from neutrino_lab.trace.storage.folder import Folder
from neutrino_lab.trace.storage.sharing import Shared, Sharer

#: These differ from launch to launch. The rest of a launch's description mostly repeats.
_TIMES = ("start_us", "duration_us", "duration_steps", "hook_us")
_COMMIT = b'["commit",'


class IndexWriter:
    def __init__(self, array: ArrayWriter) -> None:
        self._array, self._checksum = array, 0
        lines: list[str] = []
        self._lines = lines
        self.sharer = Sharer(lambda text: lines.append(f'["shared",{text}]\n'))

    def add(self, kind: str, value: Any) -> None:
        self._lines.append(self.sharer.to_json([kind, value]) + "\n")

    def describe(self, info: LaunchInfo) -> list[Any]:
        common = self.sharer.describe(info)
        for name in _TIMES:
            common.pop(name, None)
        return [self.sharer.share_plain(common), *(getattr(info, name) for name in _TIMES)]

    def commit(self) -> None:
        self._append("".join(self._lines).encode())
        self._lines.clear()
        self._append(b"%s%d]\n" % (_COMMIT, self._checksum))
        self._array.commit()

    def _append(self, text: bytes) -> None:
        self._checksum = zlib.crc32(text, self._checksum)
        self._array.append([np.frombuffer(text, np.uint8)[:, None]])


def read_index(folder: Folder) -> tuple[dict[str, list[Any]], bool]:
    """The values of the committed lines by their kind, and whether the writer was closed."""
    rows, is_whole = folder.size(INDEX)
    text = b"".join(chunk.data for chunk in folder.all_chunks(INDEX))
    if is_whole:
        text = text[:rows]
    # A writer that was killed may have left lines past its last commit, and half of one.
    start = text.rfind(b"\n" + _COMMIT, 0, max(0, text.rfind(b"\n"))) + 1
    end = text.find(b"\n", start) + 1 if start else 0
    is_sound = not start or json.loads(text[start:end])[1] == zlib.crc32(text[:start])
    if not is_sound or (is_whole and not 0 < end == rows):
        raise ValueError("its index fails its checksum")
    lines = defaultdict(list)
    for kind, value in json.loads(b"[%s]" % text[:start].rstrip().replace(b"\n", b",")):
        lines[kind].append(value)
    return lines, is_whole


def read_info(shared: Shared, described: list[Any]) -> LaunchInfo:
    common, *times = described
    return LaunchInfo(
        **vars(shared.build(LaunchInfo, common)) | dict(zip(_TIMES, times, strict=True))
    )
