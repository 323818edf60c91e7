"""Keep what is slow to make in memory and on disk, by the hash of its inputs."""

import contextlib
import hashlib
import os
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from platformdirs import user_cache_path

T = TypeVar("T")

_DISK_BYTES = 1 << 30
_MEMORY_ENTRIES = 512
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_recent: dict[str, Any] = {}
_lock = threading.Lock()


def cached(
    inputs: object,
    make: Callable[[], T],
    encode: Callable[[T], bytes],
    decode: Callable[[bytes], T],
) -> T:
    """A cache folder that is damaged, full or read-only only costs time."""
    key = hashlib.sha256(repr((_generator_digest(), inputs)).encode()).hexdigest()
    value: T | None = _recent.pop(key, None)
    if value is None:
        with contextlib.suppress(OSError), _disk() as disk:
            entry = disk.get(key) or b""
            checksum, data = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
            value = decode(data) if hashlib.sha256(data).digest() == checksum else None
    if value is None:
        data = encode(value := make())
        with contextlib.suppress(OSError), _disk() as disk:
            disk[key] = hashlib.sha256(data).digest() + data
    with _lock:
        _recent[key] = value
        if len(_recent) > _MEMORY_ENTRIES:
            del _recent[next(iter(_recent))]
    return value


@cache
def _generator_digest() -> str:
    """Any change to the code generator retires what it cached."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for pattern in (
        "ptx_syntax/*.py",
        "probes/**/*.py",
        "engine/*.py",
        "engine/ptx/*.py",
        "engine/sass/*.py",
    ):
        for path in sorted(package.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _disk() -> Any:
    from cuda.core.utils import FileStreamProgramCache

    folder = os.environ.get("NEUTRINO_CACHE") or user_cache_path("neutrino_lab")
    return FileStreamProgramCache(Path(folder), max_size_bytes=_DISK_BYTES)
