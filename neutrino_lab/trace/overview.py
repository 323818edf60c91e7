"""Launches as a table, and in words."""

from __future__ import annotations

import html
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from neutrino_lab.probes.schema import MapSchema
from neutrino_lab.trace.clocks import STEPS
from neutrino_lab.trace.metadata import Dim3

if TYPE_CHECKING:
    import pandas as pd

    from neutrino_lab.trace.launch import Launch

#: How the note of a run with no usable GPU ends.
WITHOUT_GPU = "Only lab.Kernel launches are probed, on the CPU executor."

_ROWS_AT_EACH_END = 10
_MOST_LISTED = 8
_NAME_WIDTH = 60
#: These columns are shown only where a launch has them.
_CONTEXT = ("rank", "range", "operator")
_CONTEXT_WIDTH = 30


def summary(launches: Sequence[Launch]) -> str:
    """Copies and memsets are counted apart from the launches of kernels."""
    activities: Counter[str] = Counter(launch.activity for launch in launches)
    others = [
        counted(activities[one], one, many)
        for one, many in (("copy", "copies"), ("memset", "memsets"))
        if activities[one]
    ]
    kernels = [launch for launch in launches if launch.activity == "kernel"]
    ranks = {launch.rank for launch in launches} - {None}
    return _kernel_summary(kernels, f" from {len(ranks):,} ranks" if len(ranks) > 1 else "") + (
        f" It {'also ' * bool(kernels)}lists {' and '.join(others)}." if others else ""
    )


def _kernel_summary(launches: Sequence[Launch], whose: str) -> str:
    if not launches:
        return "The trace has no launch of a kernel."
    counts = Counter(launch.status for launch in launches)
    total = counted(len(launches), "launch", "launches") + whose
    if counts["probed"]:
        parts = [f"{counts[s]:,} {s}" for s in ("probed", "skipped", "filtered") if counts[s]]
        return f"The trace has {total}: {', '.join(parts)}."
    explained = [launch for launch in launches if launch.status == "skipped"]
    if explained := explained or [launch for launch in launches if launch.reason]:
        causes = "; ".join(abridged([reason.rstrip(".") for reason in _reasons(explained)]))
        return f"Nothing was probed in {total}: {causes}."
    return f"The filter matched none of the kernels in {total}: {kernel_names(launches)}."


def as_text(heading: str, launches: Sequence[Launch], notes: Sequence[str]) -> str:
    table = [_shown_table(launches).to_string(index=False)] if launches else []
    return "\n".join([heading, *table, *_remarks(launches, notes)])


def as_html(heading: str, launches: Sequence[Launch], notes: Sequence[str]) -> str:
    table = _shown_table(launches).to_html(index=False, border=0) if launches else ""
    first, *rest = (f"<p>{html.escape(text)}</p>" for text in [heading, *_remarks(launches, notes)])
    # Without these classes, Jupyter typesets the text between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{first}{table}{"".join(rest)}</div>'


def kernel_names(launches: Iterable[Launch]) -> str:
    names = dict.fromkeys(launch.kernel for launch in launches if launch.activity == "kernel")
    return ", ".join(abridged([_shortened(name) for name in names]))


def counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


def dimensions(dim: Dim3 | None) -> str:
    return "×".join(map(str, dim or ()))


def sampling(launch: Launch) -> str:
    """Such as "1 block in 8 (16 of 128)". Empty if every block was recorded."""
    if launch.sample == 1:
        return ""
    return (
        f"1 block in {launch.sample:,} ({len(launch.recorded_blocks):,} of {launch.block_count:,})"
    )


def contents(schema: MapSchema) -> str:
    """A map's fields, and how it keeps them."""
    if schema.type != "hash":
        names = ", ".join(field.name for field in schema.fields)
        return names + (f" (a ring of the latest {schema.cap:,})" if schema.type == "ring" else "")
    keys = ", ".join(field.name for field in schema.fields if field.role == "key")
    values = ", ".join(field.name for field in schema.fields if field.role != "key")
    return f"{values} by {keys}" if keys and values else keys or values


def losses(launches: Iterable[Launch]) -> list[str]:
    """What each map left out in all of the launches, and the remedy."""
    dropped: Counter[MapSchema] = Counter()
    for launch in launches:
        dropped.update({m.schema: m.dropped for m in launch.maps.values() if m.dropped})
    return [loss(schema, count) for schema, count in dropped.items()]


def loss(schema: MapSchema, dropped: int) -> str:
    records = counted(dropped, "record", "records")
    if schema.cap is None:
        return (
            f"Map '{schema.name}' dropped {records}. Raise --max-bytes, or profile a smaller input."
        )
    happened = {
        "array": f"dropped {records}. Raise its cap of {schema.cap:,}, or --max-bytes",
        "ring": f"is a ring, and overwrote {records}. It keeps the latest {schema.cap:,}",
        "hash": f"dropped {records} whose key found no room. Raise its cap of {schema.cap:,} keys",
    }
    return f"Map '{schema.name}' {happened[schema.type]}."


def _shown_table(launches: Sequence[Launch]) -> pd.DataFrame:
    """The first and last launches, each with its index in the trace if it has one."""
    import pandas as pd

    probed_so_far = list(accumulate(launch.status == "probed" for launch in launches))

    def row(position: int) -> dict[str, str]:
        launch = launches[position]
        is_probed = launch.status == "probed"
        return {
            "index": f"[{probed_so_far[position] - 1}]" if is_probed else "",
            "kernel": _shortened(launch.kernel),
            "grid": dimensions(launch.grid_dim),
            "block": dimensions(launch.block_dim),
            "status": status(launch),
            "route": launch.route or "",
            "duration": duration(launch),
            "dropped": f"{launch.dropped:,}" if is_probed else "",
            "rank": "" if launch.rank is None else str(launch.rank),
            "range": _shortened(launch.ranges[-1], _CONTEXT_WIDTH) if launch.ranges else "",
            "operator": _shortened(launch.operator, _CONTEXT_WIDTH),
        }

    positions = range(len(launches))
    rows = [row(position) for position in positions[:_ROWS_AT_EACH_END]]
    if len(launches) > 2 * _ROWS_AT_EACH_END:
        rows.append(dict.fromkeys(rows[0], "…"))
    rows += map(row, positions[_ROWS_AT_EACH_END:][-_ROWS_AT_EACH_END:])
    unknown = [name for name in _CONTEXT if all(row[name] in ("", "…") for row in rows)]
    return pd.DataFrame(rows).drop(columns=unknown)


def status(launch: Launch) -> str:
    if launch.activity != "kernel":
        return launch.activity
    is_sampled = launch.status == "probed" and launch.sample > 1
    return launch.status + (f", sampled 1 in {launch.sample:,}" if is_sampled else "")


def duration(launch: Launch) -> str:
    if launch.duration_steps is not None:
        return f"{launch.duration_steps:,} {STEPS}"
    return "" if launch.duration_us is None else f"{launch.duration_us:,.1f} µs"


def _remarks(launches: Sequence[Launch], notes: Sequence[str]) -> list[str]:
    # With nothing probed, the heading already gives the reasons.
    is_probed = any(launch.status == "probed" for launch in launches)
    explained = [
        x for x in launches if x.reason and x.status != "filtered" and x.activity == "kernel"
    ]
    remarks = abridged(_reasons(explained)) if is_probed else []
    if lossy := [launch for launch in launches if launch.dropped]:
        remarks += (f"{kernel_names(lossy)}: {remark}" for remark in losses(lossy))
    return remarks + abridged([f"Note: {note}" for note in dict.fromkeys(notes)])


def _reasons(launches: Iterable[Launch]) -> list[str]:
    groups: dict[tuple[str, str], list[Launch]] = {}
    for launch in launches:
        groups.setdefault((launch.status, launch.reason), []).append(launch)
    return [
        f"{kernel_names(group)} ({len(group):,} {fate}): {reason}"
        for (fate, reason), group in groups.items()
    ]


def abridged(items: list[str]) -> list[str]:
    hidden = len(items) - _MOST_LISTED
    return items if hidden <= 1 else [*items[:_MOST_LISTED], f"and {hidden:,} more"]


def _shortened(name: str, width: int = _NAME_WIDTH) -> str:
    return name if len(name) <= width else name[: width - 1] + "…"
