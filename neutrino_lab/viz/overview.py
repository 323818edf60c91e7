"""What ran, what was not probed and why, and what was dropped: as HTML or as text."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from neutrino_lab.trace import Launch, Trace
from neutrino_lab.trace.metadata import Dim3
from neutrino_lab.trace.overview import counted, dimensions, kernel_names, losses, status
from neutrino_lab.viz.markup import aligned, inert, styled
from neutrino_lab.viz.wording import shortened

_HEADINGS = ("Kernel", "Launches", "Grid", "Block", "Time", "Status")
# A cell can launch thousands of kernels, and C++ names run to thousands of characters.
_MAX_ROWS_PER_STATUS = 12
_MAX_NAME = 160
_MAX_REMARK = 2000


@dataclass(frozen=True)
class _Row:
    """Launches of one kernel that fared alike. `remarks` say what is missing, and the remedy."""

    cells: tuple[str, ...]
    remarks: list[str]


class Overview:
    def __init__(self, trace: Trace, extra_notes: Sequence[str] = ()) -> None:
        launches = trace.all_launches
        self._headline = _headline(trace)
        self._rows: list[_Row] = []
        self._notes = [*dict.fromkeys(trace.notes), *extra_notes]
        for fate in ("probed", "skipped"):
            groups = _groups([launch for launch in launches if launch.status == fate])
            self._rows += map(_row, groups[:_MAX_ROWS_PER_STATUS])
            if rest := sum(map(len, groups[_MAX_ROWS_PER_STATUS:])):
                more = counted(rest, f"more {fate} launch", f"more {fate} launches")
                self._notes.append(f"{more}: see trace.launches.")
        filtered = [launch for launch in launches if launch.status == "filtered"]
        if filtered and self._rows:
            self._notes.append(f"Filtered out: {kernel_names(filtered)}.")

    def html(self) -> str:
        lead, *details = map(inert, self._headline)
        parts = [f"<p>{' · '.join([f'<b>{lead}</b>', *details])}</p>"]
        if self._rows:
            head = "".join(f"<th>{heading}</th>" for heading in _HEADINGS)
            body = "".join(map(_row_html, self._rows))
            parts.append(f"<table><thead><tr>{head}</tr></thead>{body}</table>")
        parts += (f'<p class="neutrino-note">{inert(note)}</p>' for note in self._notes)
        return styled("neutrino-overview", "".join(parts))

    def text(self) -> str:
        rows = [_Row(_HEADINGS, []), *self._rows] if self._rows else []
        table = [(shortened(row.cells[0], 48), *row.cells[1:]) for row in rows]
        lines = [" · ".join(self._headline)]
        for row, line in zip(rows, aligned(table, str.ljust), strict=True):
            lines.append(line.rstrip())
            lines += (f"    {remark}" for remark in row.remarks)
        return "\n".join(lines + self._notes)


def duration(launch: Launch) -> float:
    """In microseconds or steps, for ranking launches. It is 0 where the time is unknown."""
    return launch.duration_us or launch.duration_steps or 0


def duration_text(launches: Sequence[Launch]) -> str:
    total = sum(map(duration, launches))
    if all(launch.duration_us is not None for launch in launches):
        return f"{total:,.1f} µs"
    if all(launch.duration_steps is not None for launch in launches):
        return counted(int(total), "step", "steps")
    return "–"


def _headline(trace: Trace) -> list[str]:
    statuses = Counter(launch.status for launch in trace.all_launches)
    if not statuses["probed"]:
        return ["Nothing was probed." if statuses["skipped"] else trace.summary()]
    probed = list(trace)
    probes = dict.fromkeys(name for launch in probed for name in launch.probes)
    devices = dict.fromkeys(launch.device.name for launch in probed)
    parts = [f"{counted(len(probed), 'launch', 'launches')} probed with {', '.join(probes)}"]
    parts += (f"{statuses[s]:,} {s}" for s in ("skipped", "filtered") if statuses[s])
    if dropped := sum(launch.dropped for launch in probed):
        parts.append(f"{counted(dropped, 'record', 'records')} dropped")
    return [*parts, *devices]


def _groups(launches: Sequence[Launch]) -> list[list[Launch]]:
    """Those that lost records come first, and then those that took longest."""
    groups = defaultdict(list)
    for launch in launches:
        info = launch.info
        groups[info.kernel, info.grid_dim, info.block_dim, info.reason, info.sample].append(launch)
    return sorted(
        groups.values(),
        key=lambda group: (not any(x.dropped for x in group), -sum(map(duration, group))),
    )


def _row(group: list[Launch]) -> _Row:
    info = group[0].info
    remarks = [shortened(info.reason, _MAX_REMARK)] if info.reason else []
    remarks += losses(group)
    time = duration_text(group)
    if info.status == "probed" and duration(group[0]):
        time += " with probe"
    name, shapes = shortened(info.kernel, _MAX_NAME), map(_shape, (info.grid_dim, info.block_dim))
    return _Row((name, f"{len(group):,}", *shapes, time, status(group[0])), remarks)


def _shape(dims: Dim3 | None) -> str:
    return dimensions(dims).removesuffix("×1").removesuffix("×1") or "–"


def _row_html(row: _Row) -> str:
    name, *figures = map(inert, row.cells)
    cells = "".join(f"<td>{cell}</td>" for cell in (f"<code>{name}</code>", *figures))
    remarks = "".join(
        f'<tr><td class="neutrino-remark" colspan="{len(_HEADINGS)}">{inert(remark)}</td></tr>'
        for remark in row.remarks
    )
    return f"<tbody><tr>{cells}</tr>{remarks}</tbody>"
