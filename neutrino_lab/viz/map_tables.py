"""The table of figures of any map: a ranking where it has keys or labels, and else its totals."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neutrino_lab.analysis import ranking, totals
from neutrino_lab.analysis.meanings import label_field
from neutrino_lab.probes.schema import Field, Unit
from neutrino_lab.trace import Launch
from neutrino_lab.trace.attributes import unit_attributes
from neutrino_lab.trace.clocks import STEPS
from neutrino_lab.trace.overview import counted
from neutrino_lab.viz.histogram_view import bucket_bounds, bucket_span
from neutrino_lab.viz.places import site_name, source_line
from neutrino_lab.viz.table import Row, Table
from neutrino_lab.viz.wording import number, with_caveats, with_prefix

_MAX_ROWS = 10
_BARS = "▁▂▃▄▅▆▇█"
_SYMBOLS = {"bytes": "B", "FLOP": "FLOP"}


def map_table(launch: Launch, name: str) -> Table:
    schema = launch.map(name).schema
    is_ranked = schema.type == "hash" or label_field(schema)
    return _ranking_table(launch, name) if is_ranked else _totals_table(launch, name)


def _ranking_table(launch: Launch, name: str) -> Table:
    frame = ranking(launch, name)
    fields: dict[str, Field] = frame.attrs["fields"]
    weight, top = frame.attrs["ranked_by"], frame.head(_MAX_ROWS)
    keys = [field for field in fields.values() if field.role == "key"]
    share = next((str(c) for c in frame if c not in fields and "/" not in str(c)), None)

    columns: list[tuple[str, list[str], str]] = []  # Each has a heading, figures and a total.
    for column in map(str, frame):
        field = fields.get(column)
        if field is None:
            style = "{:.1%}".format if column == share else number
            columns.append((column, list(map(style, top[column])), ""))
        elif field.role == "histogram" and len(top):
            counts = np.stack(list(frame[column]))
            span = bucket_span(counts)
            lines = [_sparkline(row[span]) for row in (*counts[:_MAX_ROWS], counts.sum(0))]
            columns.append((f"{column} {bucket_bounds(span[0], span[-1])}", lines[:-1], lines[-1]))
        elif field.role not in ("key", "histogram"):
            total = number(sum(frame[column].tolist())) if field.role == "sum" else ""
            columns.append(
                (column, [_shown(field, v, launch) for v in top[column].tolist()], total)
            )

    rows = []
    for index in range(len(top)):
        values = [(key, top[key.name].iloc[index]) for key in keys]
        label = " · ".join(_shown(key, value, launch) for key, value in values) or "all"
        source = next((source_line(launch, v) for key, v in values if key.unit is Unit.SITE), "")
        bar = top[share].iloc[index] if share else None
        rows.append(Row(label, [figures[index] for _, figures, _ in columns], source, bar))
    if len(frame) > 1 and any(total for *_, total in columns):
        rows.append(Row(f"All {len(frame):,}", [total for *_, total in columns]))

    key_names = " · ".join(key.name for key in keys)
    caption = counted(len(frame), "row", "rows") if len(frame) else "Nothing was saved"
    if len(frame) > len(top):
        caption = f"The first {len(top)} of {caption}"
    if weight and len(frame) > 1:
        caption += f", ranked by {weight}"
    if rows and any(unit_attributes(f.unit, launch).get("units") == STEPS for f in fields.values()):
        caption += f". Times are in {STEPS}"
    title = f"{name} by {key_names}" if keys else name
    headings = [key_names, *(heading for heading, *_ in columns)]
    return Table(title, with_caveats(caption, launch, name), headings, rows)


def _totals_table(launch: Launch, name: str) -> Table:
    frame, schema = totals(launch, name), launch.map(name).schema
    estimated = "estimated " if launch.sample > 1 else ""
    rates, units = frame[f"{estimated}per_second".replace(" ", "_")], frame["units"]
    columns = {"total": frame["total"].map(number)}
    if estimated:
        columns = {
            "total in sample": columns["total"],
            "estimated total": frame["estimated_total"].map(lambda x: number(round(x, 0))),
        }
    if rates.notna().any():
        columns[f"{estimated}rate"] = rates.combine(units, _rate)
    columns |= {column: frame[column].map(number) for column in ("mean", "min", "max")}
    rows = [
        Row(
            f"{field}, {unit}" if unit and unit.lower() not in field else field,
            [column[field] for column in columns.values()],
        )
        for field, unit in zip(frame.index, units, strict=True)
    ]

    # Only the lanes of its events say how many records a thread-level map has.
    if schema.level == "warp":
        count = int(launch.warps(name).event_count.sum())
    elif rows:
        count = frame["count"].iloc[0]
    else:
        count = sum(int(np.bitwise_count(b.mask).sum()) for b in launch.batches(name, []))
    caption = counted(count, f"record of a {schema.level}", f"records of {schema.level}s")
    if rates.notna().any():
        caption += f". Rates are over {launch.duration_us:,.1f} µs, with the probe"
    caption = with_caveats(caption if count else "Nothing was saved", launch, name)
    return Table(name, caption, ["field", *columns], rows if count else [])


def _rate(per_second: float | None, units: Any) -> str:
    return "" if pd.isna(per_second) else with_prefix(per_second, f"{_SYMBOLS[units]}/s")


def _shown(field: Field, value: Any, launch: Launch) -> str:
    if isinstance(value, str):
        return value
    if field.role == "sum":
        return number(value)
    if field.unit is Unit.SITE and launch.code:
        return site_name(launch, value)
    return hex(value) if field.unit is Unit.ADDRESS else number(value)


def _sparkline(counts: NDArray[Any]) -> str:
    """The lowest bar is the baseline of an empty bucket, as a space would have another width."""
    heights = np.ceil(counts / counts.max(initial=1) * (len(_BARS) - 1)).astype(int)
    return "".join(_BARS[height] for height in heights)
