"""What each stream did, as spans of time."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

import pandas as pd

from neutrino_lab.trace import Launch, Trace

_TYPES = {"stream": "str", "kind": "str", "name": "str", "start_us": "float64"}
_TYPES |= {"end_us": "float64", "position": "int64", "depth": "int64"}
_Span = tuple[str, str, float, float, int, int]


def stream_spans(trace: Trace) -> pd.DataFrame:
    """A row for each launch with a known time, for each range around some, and for each `gap`.

    `kind` is "kernel", "copy", "memset", "range" or "gap". A gap is the part of a stream's idle
    time before a launch in which the profiler held that launch up. `position` indexes
    `trace.all_launches`, and `depth` counts the ranges around a range.
    """
    streams = defaultdict(list)
    for position, launch in enumerate(trace.all_launches):
        info = launch.info
        if info.start_us is not None and info.duration_us is not None:
            streams[info.rank, info.device.index, info.stream].append((position, launch))
    ranks, devices = ({key[part] for key in streams} for part in (0, 1))
    rows = []
    for (rank, device, stream), members in sorted(
        streams.items(), key=lambda s: (s[0][0] or 0, s[0][1:])
    ):
        place = [f"rank {rank}"] * (len(ranks) > 1) + [f"GPU {device}"] * (len(devices) > 1)
        name = " ".join([*place, f"stream {stream if stream < 1 << 20 else hex(stream)}"])
        members.sort(key=lambda member: _start(member[1]))
        rows += [(name, *span) for span in (*_launches(members), *_ranges(members, 0))]
    return pd.DataFrame(rows, columns=list(_TYPES)).astype(_TYPES)


def _launches(members: list[tuple[int, Launch]]) -> Iterator[_Span]:
    idle_since = 0.0
    for position, launch in members:
        info, start = launch.info, _start(launch)
        if (held_since := max(start - info.hook_us, idle_since)) < start:
            yield "gap", "Held up by the profiler", held_since, start, position, 0
        yield info.activity, info.kernel, start, _end(launch), position, 0
        idle_since = max(idle_since, _end(launch))


def _ranges(members: list[tuple[int, Launch]], depth: int) -> Iterator[_Span]:
    for names, group in groupby(members, lambda m: m[1].info.origin.ranges[depth : depth + 1]):
        if names:
            inside = list(group)
            (position, first), end = inside[0], max(_end(launch) for _, launch in inside)
            yield "range", names[0], _start(first), end, position, depth
            yield from _ranges(inside, depth + 1)


def _start(launch: Launch) -> float:
    return launch.info.start_us or 0


def _end(launch: Launch) -> float:
    return _start(launch) + (launch.info.duration_us or 0)
