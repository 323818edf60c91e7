"""What the user has chosen in one explorer, and the HTML and pictures that follow from it."""

from functools import partial

import pandas as pd

from neutrino_lab.analysis.stream_spans import stream_spans
from neutrino_lab.errors import NeutrinoError, TraceError
from neutrino_lab.trace import Launch, Trace
from neutrino_lab.trace.clocks import global_timer, sm_clock
from neutrino_lab.viz import tabs
from neutrino_lab.viz.chart import Choices, Interval
from neutrino_lab.viz.contents import MANY_EVENTS, Contents, event_count
from neutrino_lab.viz.controls import menu, switch
from neutrino_lab.viz.findings_list import FindingsList
from neutrino_lab.viz.launch_facts import (
    context_of,
    duration,
    duration_text,
    kernel_label,
    resources,
)
from neutrino_lab.viz.markup import inert, tag
from neutrino_lab.viz.overview import Group, Overview
from neutrino_lab.viz.page import Page, time_base
from neutrino_lab.viz.stream_view import StreamView
from neutrino_lab.viz.table import Note
from neutrino_lab.viz.wording import shortened

_MOST_IN_MENU, _MOST_CHECKED = 200, 5
#: These outlast a change of launch.
_LASTING = ("tab", "time")


class Navigator:
    """`index` is None if no launch has maps. `zooms` has the window of each zoomed axis."""

    def __init__(self, trace: Trace, index: int | None, baselines: list[Launch]) -> None:
        self.overview, self.launches = Overview(trace), list(trace)
        self._all_launches, self._baselines = list(trace.all_launches), baselines
        self._group_of = {i: group for group in self.overview.groups for i in group.indices}
        if index is None and self._group_of:
            index = max(self._group_of.values(), key=lambda group: group.time).indices[0]
        self.index = index if index in self._group_of else None
        self.choices: dict[str, str] = {}
        self.zooms: dict[str, Interval] = {}
        self._contents: dict[Launch, Contents] = {}
        self._add_top_findings()

    @property
    def contents(self) -> Contents:
        assert self.index is not None
        return self._contents_of(self.launches[self.index])

    @property
    def group(self) -> Group:
        return self._group_of[self.index or 0]

    def choose(self, changes: Choices) -> None:
        if int(changes.get("launch", self.index or 0)) != (self.index or 0):
            self.index, self.zooms, self._contents = int(changes["launch"]), {}, {}
            self.choices = {key: self.choices[key] for key in _LASTING if key in self.choices}
        if "line" in changes:
            self.choices.pop("site", None)
        self.choices |= changes
        self.contents.is_thorough = "thorough" in self.choices

    def tabs(self) -> dict[str, tabs.Tab]:
        own = tabs.tabs_of(self.contents)
        if not (others := self._others()):
            return own
        other = others.get(self.choices.get("baseline", ""), next(iter(others.values())))
        compare = {"Compare": partial(self._compare, other)}
        return compare | own if self._baselines else own | compare

    def tab(self) -> str:
        names = list(self.tabs())
        return self.choices["tab"] if self.choices.get("tab") in names else names[0]

    def page(self, tab: str | None = None) -> Page:
        return tabs.fill(self.tabs()[tab or self.tab()], self.contents, self.choices)

    def selection(self) -> pd.DataFrame:
        """The records in the window of the chosen launch's latest DMAT."""
        contents = self.contents
        if not contents.access_maps:
            raise TraceError("The explorer's launch has no DMAT. Run it with -p dmat.")
        return (
            contents.latest_dmat or contents.dmat(contents.access_maps[0], "cycles")
        ).selection()

    def streams(self) -> Page:
        spans, page = stream_spans(Trace(self._all_launches)), Page()
        if spans["position"].nunique() > 1:
            indices = {self.launches[index]: index for index in self._group_of}
            by_position = {
                at: indices[x] for at, x in enumerate(self._all_launches) if x in indices
            }
            page.add(StreamView(spans, self._all_launches, by_position))
        return page

    def findings(self) -> FindingsList | Note:
        try:
            return self.contents.findings()
        except NeutrinoError as error:
            return Note(str(error), "remark")

    def launch_html(self, is_live: bool = False) -> str:
        """The chosen launch's name, resources, origin and findings."""
        launch, indices = self.contents.launch, self.group.indices
        name = tag("code", inert(kernel_label(launch, 100)), title=launch.kernel[:1000])
        which = tag("span", f"trace[{self.index}]")
        if is_live and len(indices) > 1:
            listed = sorted({*indices[:_MOST_IN_MENU], self.index or 0})
            options = {str(i): f"trace[{i}] · {duration_text([self.launches[i]])}" for i in listed}
            which = menu("launch", "Launch", options, str(self.index))
        origin = [f"{name} {value}" for name, value in context_of(launch).items()]
        facts = (shortened(" · ".join(each), 400) for each in (resources(launch), origin) if each)
        said = (tag("p", inert(f), css="neutrino-note neutrino-fact", title=f) for f in facts)
        findings = self.findings()
        return "".join(
            [
                tag("p", name, " ", which, css="neutrino-launch"),
                *said,
                findings.html() if isinstance(findings, Note) else findings.html(is_live),
            ]
        )

    def body_html(self, page: Page, is_live: bool, names: list[str] | None = None) -> str:
        """`names` are the tabs to offer, and by default all."""
        route = self.contents.launch.route
        strip = [switch("tab", {n: n for n in names or self.tabs()}, self.tab(), "neutrino-tabs")]
        if page.has_time:
            bases = {"cycles": sm_clock(route).name, "timer": global_timer(route).name}
            strip.append(switch("time", bases, time_base(self.choices), "neutrino-switch"))
        controls = tag("div", *page.controls, css="neutrino-controls")
        parts = [self.launch_html(is_live), tag("nav", *strip)]
        return "".join([*parts, controls * bool(is_live and page.controls), page.html()])

    def _contents_of(self, launch: Launch) -> Contents:
        return self._contents.setdefault(launch, Contents(launch))

    def _others(self) -> dict[str, Launch]:
        """What to compare with, the likeliest first: the same kernel, at the same turn."""
        launch = self.contents.launch
        if not self._baselines:
            firsts = [group.indices[0] for group in self.overview.groups if group.indices]
            near = dict.fromkeys([*firsts[:_MOST_IN_MENU], *self.group.indices[:_MOST_IN_MENU]])
            found = {f"trace[{i}]": self.launches[i] for i in near if i != self.index}
            return dict(sorted(found.items(), key=lambda item: item[1].kernel != launch.kernel))
        turn = sum(each.kernel == launch.kernel for each in self.launches[: self.index])
        alike = [i for i, each in enumerate(self._baselines) if each.kernel == launch.kernel]
        longest = sorted(range(len(self._baselines)), key=lambda i: -duration(self._baselines[i]))
        order = list(dict.fromkeys([*alike[turn : turn + 1], *alike, *longest]))[:_MOST_IN_MENU]
        return {f"baseline[{i}]": self._baselines[i] for i in order}

    def _compare(self, other: Launch, page: Page, contents: Contents, choices: Choices) -> None:
        options = {
            key: f"Against {key} {kernel_label(launch, 50)} · {duration_text([launch])}"
            for key, launch in self._others().items()
        }
        page.controls.append(menu("baseline", "Baseline", options, choices.get("baseline", "")))
        baseline = self._contents_of(other)
        baseline.is_thorough = contents.is_thorough
        self._contents = {contents.launch: contents, other: baseline}
        tabs.compare(page, contents, choices, baseline)

    def _add_top_findings(self) -> None:
        """Those of the chosen launch are in sight anyway, if its kernel is the only one."""
        groups = sorted((g for g in self.overview.groups if g.indices), key=lambda g: -g.time)
        budget = MANY_EVENTS
        for group in groups[:_MOST_CHECKED] if len(groups) > 1 else ():
            launch = self.launches[group.indices[0]]
            contents = self.contents if group.indices[0] == self.index else Contents(launch)
            with Page().noting_problems():
                if (events := contents.of(event_count)) <= budget:
                    budget -= events
                    group.findings = [row.message for _, row in contents.findings().rows()][:1]
