"""What each stream did, as spans of time."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import pandas as pd

from neutrino_lab.trace import Trace
from neutrino_lab.trace.metadata import LaunchInfo

_TYPES = {"stream": "str", "kind": "str", "name": "str", "start_us": "float64"}
_TYPES |= {"end_us": "float64", "position": "int64", "depth": "int64"}
_Span = tuple[str, str, str, float, float, int, int]


def stream_spans(trace: Trace) -> pd.DataFrame:
    """A row for each launch with a known time, for each range around some, and for each `gap`.

    `kind` is "kernel", "copy", "memset", "range" or "gap". A gap is the part of a stream's idle
    time before a launch in which the profiler held that launch up. `position` indexes
    `trace.all_launches`, and `depth` counts the ranges around a range.
    """
    infos, streams = [launch.info for launch in trace.all_launches], defaultdict(list)
    starts = [info.start_us or 0 for info in infos]
    ends = [(info.start_us or 0) + (info.duration_us or 0) for info in infos]
    for position, info in enumerate(infos):
        if info.start_us is not None and info.duration_us is not None:
            streams[info.rank, info.device.index, info.stream].append(position)
    ranks, devices = ({key[part] for key in streams} for part in (0, 1))
    rows = []
    for (rank, device, stream), members in sorted(
        streams.items(), key=lambda s: (s[0][0] or 0, s[0][1:])
    ):
        place = [f"rank {rank}"] * (len(ranks) > 1) + [f"GPU {device}"] * (len(devices) > 1)
        name = " ".join([*place, f"stream {stream if stream < 1 << 20 else hex(stream)}"])
        members.sort(key=starts.__getitem__)
        spans = _Stream(name, infos, starts, ends)
        rows += [*spans.launches(members), *spans.ranges(members, 0)]
    return pd.DataFrame(rows, columns=list(_TYPES)).astype(_TYPES)


@dataclass(frozen=True)
class _Stream:
    """The lists are indexed by position, and `members` are positions in order of time."""

    name: str
    infos: list[LaunchInfo]
    starts: list[float]
    ends: list[float]

    def launches(self, members: list[int]) -> Iterator[_Span]:
        idle_since = 0.0
        for position in members:
            info, start, end = self.infos[position], self.starts[position], self.ends[position]
            if (held_since := max(start - info.hook_us, idle_since)) < start:
                yield self.name, "gap", "Held up by the profiler", held_since, start, position, 0
            yield self.name, info.activity, info.kernel, start, end, position, 0
            idle_since = max(idle_since, end)

    def ranges(self, members: list[int], depth: int) -> Iterator[_Span]:
        for names, group in groupby(members, lambda at: self.infos[at].origin.ranges[depth:][:1]):
            if names:
                inside = list(group)
                start, end = self.starts[inside[0]], max(map(self.ends.__getitem__, inside))
                yield self.name, "range", names[0], start, end, inside[0], depth
                yield from self.ranges(inside, depth + 1)
