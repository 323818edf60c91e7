"""Opening whatever a user names as one trace: a path, a folder of traces, a pattern or a list."""

import glob
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from neutrino_lab.errors import TraceError
from neutrino_lab.trace import original
from neutrino_lab.trace.storage import places, reading
from neutrino_lab.trace.storage.arrays import METADATA
from neutrino_lab.trace.storage.folder import explained, trace_attributes
from neutrino_lab.trace.storage.places import PathLike, Place, Zipped
from neutrino_lab.trace.storage.reading import Contents

#: A folder of runs, each with a folder of ranks, is searched. A whole disk is not.
_DEEPEST = 2


def read(paths: PathLike | Iterable[PathLike]) -> Contents:
    is_many = isinstance(paths, Iterable) and not isinstance(paths, str | bytes)
    named: list[PathLike] = list(paths) if is_many else [paths]  # type: ignore[arg-type, list-item]
    if not named:
        raise TraceError("The list of traces to open is empty.")
    found = list({str(place): place for path in named for place in _find(path)}.values())
    contents = list(map(_read, found))
    return contents[0] if len(found) == 1 else _joined(found, contents)


def _read(place: Place) -> Contents:
    if _is_result(place):
        return original.read(place.parent.parent, place.name)
    with explained(place):
        is_original = original.is_run(place.names())
    return original.read(place) if is_original else reading.read(place)


def _is_result(place: Place) -> bool:
    """Whether it is the file of one launch of the original, which is what a callback gets."""
    return place.name.endswith(".bin") and place.parent.name == "result" and place.is_file()


def _find(path: PathLike) -> list[Place]:
    given = places.resolve(path)
    matches = [given] if given.exists() else []
    if not matches and glob.has_magic(given.path):
        matches = [given.at(match) for match in given.fs.glob(given.path)]
        matches = [match for match in matches if not match.name.startswith(".")]
    if not matches:
        raise TraceError(f"There is no trace at '{given}'. Trace.save writes one.")
    found = [
        trace
        for match in sorted(matches, key=_natural_order)
        for trace in _traces_in(match, _DEEPEST, is_named=match is given)
    ]
    if not found:
        raise _not_a_trace(given)
    return found


def _traces_in(place: Place, depth: int, is_named: bool = False) -> Iterator[Place]:
    with explained(place):
        if _is_result(place):
            yield place
            return
        if place.is_file():
            if not (place.is_zip or (is_named and place.read(0, 2) == b"PK")):
                return
            place = Zipped(place)
        names = place.names()
        if trace_attributes(place) or original.is_run(names):
            yield place
        elif {"cells", "index"} <= set(names):
            # Passing over a damaged trace would lose a rank in silence.
            raise _not_a_trace(place)
        elif depth and METADATA not in names:
            inner = (place / name for name in names if not name.startswith((".", "__MACOSX")))
            for each in sorted(inner, key=_natural_order):
                yield from _traces_in(each, depth - 1)


def _not_a_trace(place: Place) -> TraceError:
    return TraceError(
        f"'{place}' is not a neutrino_lab trace, or its {METADATA} is missing or damaged. Give "
        "what Trace.save wrote, or a folder of such traces."
    )


def _natural_order(place: Place) -> list[str | int]:
    """Puts rank2 before rank10."""
    parts = re.split(r"([0-9]+)", place.path)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


def _joined(found: Sequence[Place], contents: Sequence[Contents]) -> Contents:
    """The launches in the order of their ranks, and notes that say whose they are."""
    launches = [launch for own, _ in contents for launch in own]
    names = [(place if place.name else place.outermost).name for place in found]
    owners: dict[str, list[str]] = {}
    for name, (_, own_notes) in zip(names, contents, strict=True):
        for note in dict.fromkeys(own_notes):
            owners.setdefault(note, []).append(name)
    notes = [
        note if len(who) == len(found) else f"{', '.join(who)}: {note}"
        for note, who in owners.items()
    ]
    is_one_run = all(map(_is_result, found)) and len({place.parent.path for place in found}) == 1
    if launches and not is_one_run and all(launch.rank is None for launch in launches):
        for rank, (own, _) in enumerate(contents):
            for launch in own:
                launch.info = replace(launch.info, rank=rank)
        notes.append(
            f"These traces record no ranks, so `rank` numbers them from {names[0]} to {names[-1]}."
        )
    launches.sort(key=lambda launch: -1 if launch.rank is None else launch.rank)
    return launches, notes
