"""What changed between launches or traces."""

import statistics
from collections.abc import Iterator
from typing import Any

import pandas as pd

from neutrino_lab.analysis import residency
from neutrino_lab.analysis.evidence import Evidence
from neutrino_lab.analysis.required import builtin_map
from neutrino_lab.errors import TraceError
from neutrino_lab.trace import Launch, Trace

_ALWAYS = ["run", "kernel"]
_MIXED = {
    "route": "PTX and machine instructions are counted differently, and probes cost differently",
    "probes": "each time includes its own probes",
    "sample": "counts cover different shares of the blocks",
    "device": "times are not comparable",
}


def compare(
    *runs: Launch | Trace, everything: bool = False, **named: Launch | Trace
) -> pd.DataFrame:
    """A row for each launch, and for each variant of a kernel in a trace.

    Only the columns that differ are kept, unless `everything`. The others are in `attrs["same"]`.
    Keywords name the runs: `compare(before=a, after=b)`. A variant has the median time of its
    launches, and the counts of its first. `speedup` is over the first row of the same kernel, or
    over the first of all if only launches are given.
    """
    given = {str(number): run for number, run in enumerate(runs)} | named
    for run in given.values():
        if not isinstance(run, Launch | Trace):
            raise TraceError(f"compare takes launches and traces, not a {type(run).__name__}.")
    variants = [(name, each) for name, run in given.items() for each in _variants(run)]
    rows = [{"run": name} | _row(launches) for name, launches in variants]
    frame = pd.DataFrame(rows, dtype=object) if rows else pd.DataFrame(columns=_ALWAYS)
    frame = frame.dropna(axis=1, how="all").convert_dtypes() if rows else frame
    if time := next((name for name in ("duration_us", "duration_steps") if name in frame), None):
        are_launches = all(isinstance(run, Launch) for run in given.values())
        kernels = pd.Series(0, frame.index) if are_launches else frame["kernel"]
        times = frame[time].astype("Float64").where(lambda values: values > 0)
        speedup = times.groupby(kernels).transform("first") / times
        frame.insert(list(frame.columns).index(time) + 1, "speedup", speedup)

    same = [name for name in frame.columns.drop(_ALWAYS) if frame[name].nunique(dropna=False) < 2]
    mixed = [name for name in _MIXED if name in frame and frame[name].nunique() > 1]
    notes = [f"The runs differ in their {name}: {_MIXED[name]}." for name in mixed]
    labels = [f"mixed {name.removesuffix('s')}s" for name in mixed]
    if "dropped" in frame and frame["dropped"].any():
        notes.append("Some runs dropped records, which their counts miss.")
        labels.append("records dropped")
    if "sample" in frame and (frame["sample"] > 1).any():
        notes.append("Some runs were sampled, and their counts cover only the recorded blocks.")
        labels.append("sampled")
    if any(builtin_map(launches[0], "overview") for _, launches in variants):
        notes.append("Counts from overview are estimates, so small differences can be chance.")
        labels.append("estimated")
    shared = {name: frame[name].iloc[0] for name in same}
    frame = frame if everything or len(frame) < 2 else frame.drop(columns=same)
    frame.attrs = {"same": shared, "notes": notes}
    frame.columns.name = "; ".join(labels) or None
    return frame


def _variants(run: Launch | Trace) -> list[list[Launch]]:
    groups: dict[object, list[Launch]] = {}
    for launch in run.all_launches if isinstance(run, Trace) else [run]:
        info = launch.info
        if info.activity == "kernel" and (info.status != "filtered" or launch is run):
            key = info.kernel, info.variant, info.grid_dim, info.block_dim, info.shared_bytes
            groups.setdefault((key, info.route, info.device), []).append(launch)
    return list(groups.values())


def _row(launches: list[Launch]) -> dict[str, Any]:
    launch = launches[0]
    info, variant = launch.info, launch.info.variant
    row: dict[str, Any] = {"kernel": info.kernel, "launches": len(launches)}
    for name in ("duration_us", "duration_steps"):
        times = [time for each in launches if (time := getattr(each, name)) is not None]
        row[name] = statistics.median(times) if times else None
    row |= {name: getattr(info, name) for name in ("grid_dim", "block_dim")}
    row |= {
        "code_hash": variant and variant.code_hash[:12],
        "registers": residency.registers(launch),
        "shared_bytes": info.shared_bytes + (variant.static_shared_bytes if variant else 0),
        "local_bytes": variant and variant.local_bytes,
        "resident_blocks": None
        if residency.why_unknown(launch)
        else residency.resident_blocks(launch),
    }
    row |= dict(_counts(launch))
    row |= {"route": info.route, "probes": ", ".join(launch.probes) or "none"}
    row |= {"device": info.device.name, "sample": info.sample, "dropped": launch.dropped}
    for name, value in variant.settings if variant else ():
        row[f"{name}_" if name in row or name in ("run", "speedup") else name] = value
    return row


def _counts(launch: Launch) -> Iterator[tuple[str, int]]:
    evidence = Evidence(launch)
    tables = {"sectors": evidence.global_requests, "wavefronts": evidence.shared_requests}
    for name, table in tables.items():
        if table is not None:
            yield name, int(table["cost"].sum())
            yield f"ideal_{name}", int(table["ideal"].sum())
    if evidence.global_requests is not None:
        yield "global_bytes", int(evidence.global_requests["bytes"].sum())
    if evidence.basic_blocks is not None:
        yield "instructions", evidence.instructions
