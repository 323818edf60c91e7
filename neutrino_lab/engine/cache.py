"""Keep what is slow to make in memory and on disk, by the hash of its inputs."""

import contextlib
import hashlib
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

_DISK_BYTES = 1 << 30
#: Each of these folders keeps its own share of the room, so that a write lists few files.
_SHELVES = 64
_MEMORY_ENTRIES = 512
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_GENERATOR = ("ptx_syntax", "probes", "engine", "engine/ptx", "engine/sass")
_recent: dict[str, Any] = {}
_lock = threading.Lock()


def cached[T](
    inputs: object,
    make: Callable[[], T],
    encode: Callable[[T], bytes],
    decode: Callable[[bytes], T],
) -> T:
    return cached_each([inputs], lambda _: [make()], encode, decode)[0]


def cached_each[Inputs, T](
    inputs: Sequence[Inputs],
    make: Callable[[list[Inputs]], Iterable[T]],
    encode: Callable[[T], bytes],
    decode: Callable[[bytes], T],
) -> list[T]:
    """`make` gets all that are missing. A folder that is damaged, full or read-only costs time."""
    keys = [hashlib.sha256(repr((_generator_digest(), x)).encode()).hexdigest() for x in inputs]
    values: dict[str, T] = {}
    for key in keys:
        if (recent := _recent.pop(key, None)) is not None:
            values[key] = recent
        elif (data := _read(_path(key))) is not None:
            values[key] = decode(data)
    if missing := {key: x for key, x in zip(keys, inputs, strict=True) if key not in values}:
        for key, value in zip(missing, make(list(missing.values())), strict=True):
            values[key] = value
            _write(_path(key), encode(value))
    with _lock:
        _recent.update(values)
        while len(_recent) > _MEMORY_ENTRIES:
            del _recent[next(iter(_recent))]
    return [values[key] for key in keys]


@cache
def _generator_digest() -> str:
    """Any change to the code generator retires what it cached."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for top in _GENERATOR:
        for folder, inner, names in os.walk(package / top):
            inner[:] = sorted(set(inner) - {"__pycache__"}) if top == "probes" else []
            for name in sorted(name for name in names if name.endswith(".py")):
                with open(f"{folder}/{name}", "rb", buffering=0) as file:
                    digest.update(file.read())
    return digest.hexdigest()


def _path(key: str) -> Path:
    folder = os.environ.get("NEUTRINO_CACHE") or user_cache_path("neutrino_lab")
    return Path(folder, "kernels", str(int(key, 16) % _SHELVES), key)


def _read(path: Path) -> bytes | None:
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    checksum, data = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    return data if hashlib.sha256(data).digest() == checksum else None


def _write(path: Path, data: bytes) -> None:
    """Other processes may read or write the same entry meanwhile."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        _make_room(path.parent, len(data))
        descriptor, draft = tempfile.mkstemp(dir=path.parent)
        with open(descriptor, "wb") as file:
            file.write(hashlib.sha256(data).digest() + data)
        os.replace(draft, path)


def _make_room(shelf: Path, nbytes: int) -> None:
    """What was used longest ago goes first, as does a draft that was never finished."""
    files = []
    for entry in os.scandir(shelf):
        with contextlib.suppress(FileNotFoundError):
            files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    for _, size, path in sorted(files, reverse=True):
        if (nbytes := nbytes + size) > _DISK_BYTES // _SHELVES:
            Path(path).unlink(missing_ok=True)
