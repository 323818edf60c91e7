"""Putting a whole trace in place of an older one, and of nothing else."""

import glob
import os
import re
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from neutrino_lab.errors import TraceError
from neutrino_lab.trace.storage.arrays import ARRAYS, METADATA, PARTIAL
from neutrino_lab.trace.storage.folder import trace_attributes
from neutrino_lab.trace.storage.places import Place, Zipped

STAGING = ".saving-"

_ARRAY_NAMES = "|".join(spec.name for spec in ARRAYS)
_OWN_FILE = re.compile(
    rf"({re.escape(METADATA)}|({_ARRAY_NAMES})/({re.escape(METADATA)}|c\.\d+\.0|tail\.\d+))"
    rf"({re.escape(PARTIAL)})?"
)


@contextmanager
def replacing(target: Place) -> Iterator[Place]:
    """Gives a place beside `target`, and moves what is written there to it."""
    staging = target.parent / f"{STAGING}{uuid.uuid4().hex[:12]}"
    new, old = staging / ("new.zip" if target.is_zip else "new"), staging / "old"
    with explained(target):
        check_replaceable(target)
        target.fs.makedirs(staging.path, exist_ok=True)
        try:
            yield new
            check_replaceable(target)
            if target.exists():
                _move(target, old)
            _move(new, target)
        finally:
            if old.exists() and new.exists():
                _move(old, target)
            _remove(staging)


def copy(folder: Path, to: Place) -> None:
    """Copy a local trace into a zip file or a remote folder."""
    files = {p.relative_to(folder).as_posix(): p for p in sorted(folder.rglob("*")) if p.is_file()}
    if not to.is_zip:
        for spec in ARRAYS:
            to.fs.makedirs((to / spec.name).path, exist_ok=True)
        to.fs.put([str(path) for path in files.values()], [(to / name).path for name in files])
        return
    # The chunks are compressed already.
    with to.fs.open(to.path, "wb") as file, zipfile.ZipFile(file, "w") as archive:
        for name, path in files.items():
            archive.writestr(zipfile.ZipInfo(name), path.read_bytes())


def check_replaceable(target: Place) -> None:
    """Raise unless replacing `target` would lose nothing but a trace."""
    if not target.is_local and glob.has_magic(target.path):
        raise TraceError(f"fsspec takes '{target}' for a pattern. Leave *, ? and [ out of the URL.")
    if target.exists() and (problem := _problem(target)):
        raise TraceError(f"'{target}' {problem}, so it was left alone. Save to another path.")


def _problem(target: Place) -> str:
    is_file = target.is_file()
    if is_file != target.is_zip or (is_file and not _is_archive(target)):
        return "exists and is not a trace"
    root = Zipped(target) if is_file else target
    if root.names() and trace_attributes(root) is None:
        return "exists and is not a trace"
    for name in sorted(_contents(root)):
        if not (_OWN_FILE.fullmatch(name) and (root / name).is_file()):
            return f"holds '{name}', which is no part of a trace"
    if target.is_local and Path.cwd().is_relative_to(target.path):
        return "holds the working directory"
    return ""


def _is_archive(place: Place) -> bool:
    try:
        return trace_attributes(Zipped(place)) is not None
    except (zipfile.BadZipFile, RuntimeError):
        return False


def _contents(root: Place) -> Iterator[str]:
    for name in root.names():
        if re.fullmatch(_ARRAY_NAMES, name) and not (root / name).is_file():
            yield from (f"{name}/{inner}" for inner in (root / name).names())
        else:
            yield name


def _move(source: Place, to: Place) -> None:
    if source.is_local:
        os.rename(source.path, to.path)
    else:
        source.fs.mv(source.path, to.path, recursive=True)


def _remove(folder: Place) -> None:
    # fsspec would take brackets in a local name for a pattern.
    if folder.is_local:
        shutil.rmtree(folder.path, ignore_errors=True)
    elif folder.exists():
        folder.fs.rm(folder.path, recursive=True)


@contextmanager
def explained(path: object) -> Iterator[None]:
    try:
        yield
    except (OSError, TraceError) as error:
        # A writer's error is worded again, so that a save names its path and not the one beside it.
        cause = error if isinstance(error, OSError) else error.__cause__
        if not isinstance(cause, OSError):
            raise
        raise TraceError(
            f"Cannot write the trace '{path}': {cause.strerror or cause}. "
            "Choose a folder that you can write to and that has room."
        ) from cause
