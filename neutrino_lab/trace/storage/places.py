"""Where a trace lies: on this machine, at an fsspec URL, or inside a zip file at either."""

from __future__ import annotations

import os
import posixpath
import shutil
import tempfile
import weakref
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any

import fsspec  # type: ignore[import-untyped]
from fsspec.implementations.local import LocalFileSystem  # type: ignore[import-untyped]
from fsspec.implementations.memory import MemoryFileSystem  # type: ignore[import-untyped]
from fsspec.implementations.zip import ZipFileSystem  # type: ignore[import-untyped]

from neutrino_lab.errors import TraceError

PathLike = str | os.PathLike[str]


class Place:
    """A file or a folder."""

    def __init__(self, fs: fsspec.AbstractFileSystem, path: str) -> None:
        self.fs, self.path = fs, path

    def __str__(self) -> str:
        return self.path if self.is_local else str(self.fs.unstrip_protocol(self.path))

    def __truediv__(self, name: str) -> Place:
        return self.at(posixpath.join(self.path, name))

    def at(self, path: str) -> Place:
        """Another path of the same file system."""
        return Place(self.fs, path)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Place:
        return self.at(posixpath.dirname(self.path))

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def is_zip(self) -> bool:
        return self.name.lower().endswith(".zip")

    @property
    def outermost(self) -> Place:
        """The zip file that holds this place, or else itself."""
        return self

    @property
    def is_private(self) -> bool:
        """Whether no other process can read it."""
        return isinstance(self.outermost.fs, MemoryFileSystem)

    def exists(self) -> bool:
        return bool(self.fs.exists(self.path))

    def is_file(self) -> bool:
        return bool(self.fs.isfile(self.path))

    def read(self, start: int | None = None, end: int | None = None) -> bytes:
        return bytes(self.fs.cat_file(self.path, start, end))

    def names(self) -> list[str]:
        """What a folder holds."""
        if self.is_local:
            return os.listdir(self.path)
        self.fs.invalidate_cache(self.path)
        return [
            posixpath.basename(path.rstrip("/")) for path in self.fs.ls(self.path, detail=False)
        ]


class Zipped(Place):
    """A place inside a zip file, which is opened when first read."""

    def __init__(self, archive: Place, path: str = "") -> None:
        self._archive, self.path = archive, path

    def __reduce__(self) -> tuple[Any, ...]:
        return Zipped, (self._archive, self.path)

    def __str__(self) -> str:
        return str(self._archive / self.path).rstrip("/")

    @cached_property
    def fs(self) -> fsspec.AbstractFileSystem:
        # A memory file has one position for all who open it.
        archive = self._archive
        file = BytesIO(archive.read()) if archive.is_private else archive.fs.open(archive.path)
        weakref.finalize(fs := ZipFileSystem(file), file.close)
        return fs

    @property
    def outermost(self) -> Place:
        return self._archive.outermost

    def at(self, path: str) -> Place:
        other = Zipped(self._archive, path)
        other.fs = self.fs
        return other

    def read(self, start: int | None = None, end: int | None = None) -> bytes:
        try:
            with self.fs.zip.open(self.path) as file:
                file.seek(start or 0)
                return bytes(file.read(None if end is None else end - file.tell()))
        except KeyError:
            raise FileNotFoundError(self.path) from None


def resolve(path: PathLike) -> Place:
    if not isinstance(path, str | os.PathLike):
        raise TraceError(
            f"A trace's path is a string or a Path, such as 'run.zarr', or a URL, not {path!r}."
        )
    fs, inner = LocalFileSystem(), os.fspath(path)
    if "://" in inner:
        try:
            fs, inner = fsspec.url_to_fs(inner)
        except (ImportError, ValueError) as error:
            raise TraceError(f"The URL '{path}' cannot be used: {error}") from None
    if isinstance(fs, LocalFileSystem):
        inner = Path(os.path.realpath(os.path.expanduser(inner))).as_posix()
    return Place(fs, inner)


def temporary() -> Place:
    """A new local folder, which is removed when the result is no longer used."""
    place = resolve(tempfile.mkdtemp(prefix="neutrino-trace-"))
    weakref.finalize(place, _remove, place.path, os.getpid())
    return place


def _remove(path: str, owner: int) -> None:
    # A forked child, such as a data loader, inherits the finalizer.
    if os.getpid() == owner:
        shutil.rmtree(path, ignore_errors=True)
