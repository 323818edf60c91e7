"""What ran, what was not probed and why, and what was dropped: as HTML or as text."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from neutrino_lab.trace import Launch, Trace
from neutrino_lab.trace.overview import abridged, counted, kernel_names, losses, status
from neutrino_lab.viz.launch_facts import duration, duration_text, kernel_label, shape
from neutrino_lab.viz.markup import aligned, bar, inert, tag, worded
from neutrino_lab.viz.table import Note
from neutrino_lab.viz.wording import shortened

_HEADINGS = ("Kernel", "Launches", "Grid", "Block", "Time", "Status")
# A cell can launch thousands of kernels, and C++ names run to thousands of characters.
FEW_ROWS, MANY_ROWS = 12, 400
_MAX_NAME, _MAX_REMARK = 160, 1000


@dataclass(eq=False)
class Group:
    """Launches of one variant of a kernel that fared alike, the longest first.

    `indices` are theirs in the trace, if they have maps. `remarks` say what is missing, and the
    remedy. `variant` tells it from its namesakes.
    """

    launches: list[Launch]
    indices: list[int]
    time: float
    remarks: list[str]
    variant: str = ""
    findings: list[str] = field(default_factory=list)


class Overview:
    def __init__(self, trace: Trace) -> None:
        kernels = [launch for launch in trace.all_launches if launch.info.activity == "kernel"]
        probed = [launch for launch in kernels if launch.info.status == "probed"]
        self._headline = _headline(trace, kernels, probed)
        self._notes = abridged([shortened(x, _MAX_REMARK) for x in dict.fromkeys(trace.notes)])
        # Without a reason, a filtered launch is one that the user chose to leave out by name.
        is_listed = [x.info.status != "filtered" or bool(x.info.reason) for x in kernels]
        listed = [launch for launch, keep in zip(kernels, is_listed, strict=True) if keep]
        self.groups = _groups(listed, {launch: index for index, launch in enumerate(probed)})
        # As under -p none, where it would repeat in every row.
        if (
            len({(x.info.status, x.info.reason) for x in listed}) == 1
            and listed[0].info.status == "filtered"
        ):
            self._headline = [counted(len(listed), "launch", "launches"), listed[0].info.reason]
            for group in self.groups:
                group.remarks.clear()
        if listed and len(listed) < len(kernels):
            others = (launch for launch, keep in zip(kernels, is_listed, strict=True) if not keep)
            self._notes.append(f"Filtered out: {kernel_names(others)}.")

    def html(self, most_rows: int = FEW_ROWS, pickable: Iterable[int] = ()) -> str:
        """A row can be clicked if its longest launch is `pickable`."""
        lead, *details = map(inert, self._headline)
        groups, notes = self._shown(most_rows)
        parts = [tag("p", " · ".join([f"<b>{lead}</b>", *details]))]
        if groups:
            head = tag("thead", tag("tr", *(tag("th", heading) for heading in _HEADINGS)))
            longest, picks = max(group.time for group in groups), set(pickable)
            share = 1 / longest if longest and len(groups) > 1 else 0
            body = (_group_html(group, group.time * share, picks) for group in groups)
            parts.append(tag("div", tag("table", head, *body), css="neutrino-scroll"))
        return tag("div", *parts, *(Note(note).html() for note in notes), css="neutrino-overview")

    def text(self) -> str:
        groups, notes = self._shown(FEW_ROWS)
        table = [(shortened(name, 48), *rest) for name, *rest in map(_cells, groups)]
        heading, *rows = aligned([_HEADINGS, *table], str.ljust)
        lines = [" · ".join(self._headline), *[heading.rstrip()] * bool(groups)]
        for group, row in zip(groups, rows, strict=True):
            below = filter(None, [group.variant, *group.remarks, *group.findings])
            lines += [row.rstrip(), *(f"    {text}" for text in below)]
        return "\n".join(lines + notes)

    def _shown(self, most_rows: int) -> tuple[list[Group], list[str]]:
        shown, notes = [], []
        for fate in ("probed", "skipped", "filtered"):
            groups = [group for group in self.groups if group.launches[0].info.status == fate]
            shown += groups[:most_rows]
            if rest := sum(len(group.launches) for group in groups[most_rows:]):
                more = counted(rest, f"more {fate} launch", f"more {fate} launches")
                notes.append(f"{more}: see trace.launches.")
        return shown, notes + self._notes


def _headline(trace: Trace, kernels: list[Launch], probed: list[Launch]) -> list[str]:
    statuses = Counter(launch.info.status for launch in kernels)
    if not probed:
        is_explained = statuses["skipped"] or any(launch.info.reason for launch in kernels)
        return ["Nothing was probed." if is_explained else trace.summary()]
    probes = dict.fromkeys(name for launch in probed for name in launch.probes)
    parts = [f"{counted(len(probed), 'launch', 'launches')} probed with {', '.join(probes)}"]
    parts += (f"{statuses[s]:,} {s}" for s in ("skipped", "filtered") if statuses[s])
    if dropped := sum(launch.dropped for launch in probed):
        parts.append(f"{counted(dropped, 'record', 'records')} dropped")
    return [*parts, *dict.fromkeys(launch.info.device.name for launch in probed)]


def _groups(launches: Sequence[Launch], indices: dict[Launch, int]) -> list[Group]:
    """Those that lost records come first, and then those that took longest."""
    members = defaultdict(list)
    for launch in sorted(launches, key=duration, reverse=True):
        info = launch.info
        fate = info.status, info.reason, info.sample
        members[info.kernel, info.variant, info.grid_dim, info.block_dim, fate].append(launch)
    groups = [
        Group(each, [indices[x] for x in each if x.maps], sum(map(duration, each)), losses(each))
        for each in members.values()
    ]
    for group in groups:
        if reason := group.launches[0].info.reason:
            group.remarks.insert(0, shortened(reason, _MAX_REMARK))
    namesakes = defaultdict(list)
    for group in groups:
        if group.launches[0].info.variant:
            namesakes[group.launches[0].info.kernel].append(group)
    for each in namesakes.values():
        _name_variants(each)
    return sorted(groups, key=lambda g: (not any(x.dropped for x in g.launches), -g.time))


def _name_variants(groups: list[Group]) -> None:
    """By the settings that differ, or else by the hash of their code."""
    variants: list[Any] = [group.launches[0].info.variant for group in groups]
    if len(set(variants)) > 1:
        common = set.intersection(*(set(variant.settings) for variant in variants))
        for group, variant in zip(groups, variants, strict=True):
            own = ", ".join("=".join(pair) for pair in variant.settings if pair not in common)
            group.variant = shortened(own, _MAX_NAME) or f"code {variant.code_hash[:8]}"


def _cells(group: Group) -> tuple[str, ...]:
    first = group.launches[0]
    time = duration_text(group.launches) + " with probe" * bool(first.maps and group.time)
    fate = "timed" if first.info.status == "filtered" and group.time else status(first)
    shapes = map(shape, (first.info.grid_dim, first.info.block_dim))
    return kernel_label(first, _MAX_NAME), f"{len(group.launches):,}", *shapes, time, fate


def _group_html(group: Group, share: float, pickable: set[int]) -> str:
    name, count, grid, block, time, fate = _cells(group)
    first = group.launches[0]
    threads = first.info.block_dim or (0, 0, 0)
    label = tag("code", inert(name), title=shortened(first.info.kernel, _MAX_REMARK))
    operators = dict.fromkeys(launch.info.origin.operator for launch in group.launches)
    about = shortened(" · ".join(filter(None, [group.variant, *operators])), _MAX_NAME)
    cells = [
        tag("td", label, tag("small", inert(about)) * bool(about), data_sort=name),
        tag("td", count, data_sort=len(group.launches)),
        tag("td", grid, data_sort=first.block_count),
        tag("td", block, data_sort=threads[0] * threads[1] * threads[2]),
        tag("td", time, css="neutrino-bar", style=bar(share), data_sort=group.time),
        tag("td", fate, data_sort=fate),
    ]
    below = [("neutrino-remark", inert(text)) for text in group.remarks]
    below += [("neutrino-lead", worded(text)) for text in group.findings]
    rows = (tag("tr", tag("td", html, css=css, colspan=len(cells))) for css, html in below)
    index = next(iter(group.indices), None)
    pick = {"launch": str(index)} if index in pickable else None
    return tag("tbody", tag("tr", *cells), *rows, pick=pick, data_group=index)
