"""A trace's timelines in the Trace Event format, which ui.perfetto.dev opens."""

import json
import os
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from neutrino_lab import analysis
from neutrino_lab.analysis.schedule import schedule
from neutrino_lab.analysis.stream_spans import stream_spans
from neutrino_lab.analysis.warp_spans import WAITS, warp_spans
from neutrino_lab.errors import TraceError
from neutrino_lab.trace import Launch, Trace
from neutrino_lab.viz.explorer import as_trace
from neutrino_lab.viz.launch_facts import context_of, duration, shape
from neutrino_lab.viz.places import block_name, line_name, sites_of
from neutrino_lab.viz.progress_bar import progress_bar
from neutrino_lab.viz.spans import stack
from neutrino_lab.viz.time_axis import TimeAxis
from neutrino_lab.viz.wording import shortened

#: A process's name, and its slices: rows of `track`, `name`, `start`, `end` in µs, and JSON `args`.
Process = tuple[str, pd.DataFrame]


def to_perfetto(
    trace: Trace | Launch, path: str | os.PathLike[str], *, max_slices: int = 1_000_000
) -> None:
    """Write each stream's timeline, each launch's blocks on their SMs, and its warps' regions.

    Blocks need the probe `block_sched`, and regions, waits and copies need `warp_timeline`. Streams
    are always whole. Blocks and warps stop after `max_slices`, and a last track then says so.
    """
    trace = as_trace(trace)
    if not isinstance(max_slices, int) or max_slices < 0:
        raise TraceError(f"max_slices must be a whole number from 0, not {max_slices!r}.")
    with progress_bar():
        processes, room = [_streams(trace)], max_slices
        for name, slices in _inside_launches(trace):
            if (room := room - len(slices)) < 0:
                rest = slices[:1].assign(
                    track="left out", name=f"From {name} on. Raise max_slices."
                )
                processes.append((f"Left out: all after {max_slices:,} slices", rest))
                break
            processes.append((name, slices))
    threads = count(len(processes) + 1)
    with Path(path).expanduser().open("w", encoding="utf-8") as file:
        events = (e for pid, each in enumerate(processes, 1) for e in _events(pid, *each, threads))
        file.write('{"displayTimeUnit": "ns", "traceEvents": [')
        file.writelines(f"{',' * bool(n)}\n{event}" for n, event in enumerate(events))
        file.write("\n]}\n")


def _events(pid: int, name: str, slices: pd.DataFrame, threads: Iterator[int]) -> Iterator[str]:
    """Slices of one thread must nest, so those of a track that overlap get threads of their own."""
    if slices.empty:
        return
    yield _metadata("process_name", {"pid": pid}, name=name)
    yield _metadata("process_sort_index", {"pid": pid}, sort_index=pid)
    # Perfetto would round starts and lengths to nanoseconds, and make neighbours overlap.
    starts, ends = ((slices[end].to_numpy(float) * 1000).round() for end in ("start", "end"))
    names, args = (slices[column].to_numpy(object) for column in ("name", "args"))
    columns = names, starts / 1000, (ends - starts) / 1000, args
    for track, rows in slices.groupby("track", sort=False).indices.items():
        levels = stack(starts[rows], ends[rows])
        for level in range(levels.max() + 1):
            place = {"pid": pid, "tid": next(threads)}
            yield _metadata("thread_name", place, name=track)
            # Encoding a dict for each of a million slices would take three times as long.
            where, members = json.dumps(place)[1:-1], rows[levels == level]
            for text, start, length, more in zip(
                *(column[members].tolist() for column in columns), strict=True
            ):
                head = f'"ph": "X", "name": {json.dumps(text)}, {where}'
                yield f'{{{head}, "ts": {start}, "dur": {length}, "args": {more}}}'


def _metadata(kind: str, place: dict[str, int], **args: object) -> str:
    return json.dumps({"ph": "M", "name": kind, **place, "args": args})


def _streams(trace: Trace) -> Process:
    spans = stream_spans(trace).rename(columns={"start_us": "start", "end_us": "end"})
    spans = spans.sort_values(["stream", "depth"], kind="stable")
    suffix = spans["kind"].map({"range": " ranges", "gap": " held up by the profiler"}).fillna("")
    args: Any = [
        json.dumps({} if kind in ("range", "gap") else _arguments(trace.all_launches[position]))
        for kind, position in zip(spans["kind"], spans["position"], strict=True)
    ]
    return "Streams", spans.assign(track=spans["stream"] + suffix.astype("str"), args=args)


def _arguments(launch: Launch) -> dict[str, str]:
    info = launch.info
    if info.activity != "kernel":
        return context_of(launch)
    own = {"grid": shape(info.grid_dim), "block": shape(info.block_dim), "status": info.status}
    own |= {"time includes": ", ".join(launch.probes), "reason": info.reason}
    return {name: value for name, value in own.items() if value} | context_of(launch)


def _inside_launches(trace: Trace) -> Iterator[Process]:
    """A launch with no known start follows the one before. A step of the CPU executor is 1 µs."""
    start = 0.0
    for index, launch in enumerate(trace):
        start = start if launch.info.start_us is None else launch.info.start_us
        name = f"trace[{index}] {shortened(launch.kernel, 80)}"
        name += " (1 µs is 1 step of the CPU executor)" * (launch.route == "cpu")
        for label, slices in _blocks(launch):
            scale = TimeAxis(launch, "timer").ticks_per_unit
            times = {end: start + slices[end] / scale for end in ("start", "end")}
            yield f"{name}: {label}", slices.assign(**times)
        start += duration(launch)


def _blocks(launch: Launch) -> Iterator[Process]:
    """With times in ticks of the global timer."""
    if "block_sched" in launch.maps and "start_time" not in launch.info.unrecorded:
        found = schedule(launch)
        order = np.argsort(found.block_sm, kind="stable")
        columns = {
            "track": [f"SM {sm}" for sm in found.block_sm[order].tolist()],
            "name": [block_name(launch, block) for block in found.grid[order].tolist()],
            "start": found.start_time[order],
            "end": found.end_time[order],
            "args": [f'{{"cycles": {cycles}}}' for cycles in found.cycles[order].tolist()],
        }
        yield "blocks", pd.DataFrame(columns)
    if "warp_timeline" in launch.maps:
        frequency, sites = analysis.sm_frequency(launch).cycles_per_tick, sites_of(launch)
        about = [json.dumps({"at": line_name(site), "opcode": site.opcode}) for site in sites]
        starts = launch.warps("warp_timeline").start_time.min(1)
        for block, started in zip(launch.recorded_blocks.tolist(), starts, strict=True):
            spans = warp_spans(launch, block).sort_values(["warp", "kind"], kind="stable")
            rows = spans[["warp", "kind", "site"]].to_numpy().tolist()
            columns = {
                "track": [f"warp {w} {'waits' if kind in WAITS else kind}" for w, kind, _ in rows],
                "name": [sites[s].region if kind == "region" else kind for _, kind, s in rows],
                "start": started + spans["start"].to_numpy() / frequency,
                "end": started + spans["end"].to_numpy() / frequency,
                "args": [about[s] for *_, s in rows],
            }
            yield f"warps of {block_name(launch, block)}", pd.DataFrame(columns)
