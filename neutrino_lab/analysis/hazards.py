"""Accesses that are likely to be bugs."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from neutrino_lab.analysis.batching import map_batches
from neutrino_lab.analysis.compiling import Integers
from neutrino_lab.analysis.lane_spans import Accesses, access_field_names
from neutrino_lab.analysis.required import required_map
from neutrino_lab.analysis.results import described, line_notes, with_sites
from neutrino_lab.analysis.tensor_index import locate
from neutrino_lab.analysis.written_bytes import (
    ByteSet,
    first_members,
    first_strays,
    store_spans,
    written_bytes,
)
from neutrino_lab.probes.schema import ACCESS_KINDS
from neutrino_lab.trace import Batch, Launch

RACE, STRAY = "written by two blocks", "outside allocations"
_COLUMNS = ["site", "kind", "requests", "block", "address"]


def hazards(launch: Launch) -> pd.DataFrame:
    """A row for each site and hazard. Needs `dmat`, or `overview`, whose sample can miss some.

    The hazards are stores to a byte that another block also stores to without an atomic, and
    accesses outside every allocation. `requests` counts the recorded accesses of warps that had
    it. `block`, `address`, `tensor` and `index` describe the first.
    """
    name = required_map(launch, "hazards", "dmat", "overview")
    passes = partial(map_batches, launch, name, access_field_names(launch, name))
    starts, ends = _allocated(launch)
    strays: list[Integers] = []
    contested = _contested(passes(partial(_survey, starts, ends)), strays)
    races = list(passes(partial(_racers, contested))) if len(contested.pages) else []

    found = pd.concat([_by_site(STRAY, strays), _by_site(RACE, races)])
    places = locate(launch, found["address"].to_numpy())
    frame = with_sites(found, launch)
    frame = frame.assign(tensor=places["tensor"].array, index=places["index"].array)
    notes = line_notes(launch)
    notes += ["No allocations are known, so bounds were not checked."] * (not len(starts))
    return described(frame, launch, [name], {"address": "bytes"}, notes)


def _allocated(launch: Launch) -> tuple[Integers, Integers]:
    """The starts and ends of the allocations, with those that touch as one."""
    pieces = np.array(sorted(launch.info.address_space.allocations), np.int64).reshape(-1, 2)
    starts, ends = pieces[:, 0], np.maximum.accumulate(pieces.sum(1))
    is_first = starts > np.r_[-1, ends][:-1]
    return starts[is_first], ends[np.roll(is_first, -1)]


def _survey(starts: Integers, ends: Integers, batch: Batch) -> tuple[ByteSet, ByteSet, Integers]:
    accesses = Accesses.of(batch)
    strays = first_strays(accesses, starts, ends) if len(starts) else np.empty(0, np.int64)
    events = np.flatnonzero(strays >= 0)
    return *written_bytes(accesses), _summary(accesses, events, strays[events])


def _contested(
    surveys: Iterator[tuple[ByteSet, ByteSet, Integers]], strays: list[Integers]
) -> ByteSet:
    """Batches hold whole blocks, so a byte that two of them write is contested too."""
    written, contested = [ByteSet.empty()], [ByteSet.empty()]
    for once, twice, stray in surveys:
        written.append(once)
        contested.append(twice)
        strays.append(stray)
        # Merging whenever the new pages outnumber the old keeps time and memory linear.
        if sum(len(each.pages) for each in written) > 2 * len(written[0].pages):
            merged, overlap = ByteSet.union(*written)
            written, contested = [merged], [ByteSet.joined([*contested, overlap])]
    return ByteSet.joined([*contested, ByteSet.union(*written)[1]])


def _racers(contested: ByteSet, batch: Batch) -> Integers:
    accesses = Accesses.of(batch)
    spans = store_spans(accesses)
    addresses = first_members(spans, contested)
    hits = np.flatnonzero(addresses >= 0)
    events, firsts = np.unique(spans[hits, 0], return_index=True)
    return _summary(accesses, events, addresses[hits[firsts]])


def _summary(accesses: Accesses, events: Integers, addresses: Integers) -> Integers:
    sites, firsts, counts = np.unique(accesses.sites[events], return_index=True, return_counts=True)
    first = events[firsts]
    columns = [sites, accesses.kinds[first], counts, accesses.blocks[first], addresses[firsts]]
    return np.column_stack(columns)


def _by_site(hazard: str, summaries: list[Integers]) -> pd.DataFrame:
    rows = np.concatenate([np.empty((0, len(_COLUMNS)), np.int64), *summaries])
    merges = dict.fromkeys(_COLUMNS[1:], "first") | {"requests": "sum"}
    frame = pd.DataFrame(rows, columns=_COLUMNS).groupby("site").agg(merges)
    frame["kind"] = pd.Categorical.from_codes(frame["kind"], pd.Index(ACCESS_KINDS))
    frame.insert(0, "hazard", hazard)
    return frame
