"""Which tabs a launch has, and what each shows. The units and roles of its maps' fields decide."""

from collections.abc import Callable
from functools import partial

from neutrino_lab import analysis
from neutrino_lab.analysis.field_spread import field_spread
from neutrino_lab.analysis.meanings import amount_fields, clock_field
from neutrino_lab.analysis.required import builtin_map
from neutrino_lab.analysis.schedule import schedule
from neutrino_lab.analysis.site_figures import site_figures
from neutrino_lab.errors import TraceError
from neutrino_lab.trace.launch import NoSuchMapError
from neutrino_lab.trace.table import MapTable
from neutrino_lab.viz.block_views import CdfView, SmView
from neutrino_lab.viz.chart import Choices
from neutrino_lab.viz.contents import Contents
from neutrino_lab.viz.controls import entry, menu, numbers
from neutrino_lab.viz.field_views import DistributionView, GridView
from neutrino_lab.viz.histogram_view import HistogramView
from neutrino_lab.viz.map_tables import map_table
from neutrino_lab.viz.memory_tab import add_dmat
from neutrino_lab.viz.page import Page, time_base
from neutrino_lab.viz.places import line_key, sites_of
from neutrino_lab.viz.progress_view import ProgressView
from neutrino_lab.viz.rate_views import AMOUNTS, RateView, RooflineView, TensorCoreView
from neutrino_lab.viz.side_by_side import changes_table, side_by_side
from neutrino_lab.viz.source_listing import listings
from neutrino_lab.viz.table import Note
from neutrino_lab.viz.warp_view import WarpView

Tab = Callable[[Page, Contents, Choices], None]

_ACCESS_TABS = {"dmat": "Memory", "smem_access": "Shared memory"}
#: Built-in maps with views of their own, and the fields by which they are known.
_BUILT_IN = {
    "block_sched": {"start", "elapsed"},
    "warp_timeline": {"clock", "cycles", "site", "mbarrier"},
    "flops": {"clock", "site", "lanes"},
    "overview": {"site", "weight", "addr"},
    "overview_code": {"site", "executions"},
}


def tabs_of(contents: Contents) -> dict[str, Tab]:
    """The first is what the launch's probes were chosen to show."""
    launch = contents.launch
    known = {
        name
        for name in launch.maps.keys() & _BUILT_IN.keys()
        if {field.name for field in launch.map(name).schema.fields} >= _BUILT_IN[name]
    }
    tabs: dict[str, Tab] = {}
    for name in contents.access_maps:
        tabs[_ACCESS_TABS.get(name, name)] = partial(add_dmat, name=name)
    if "warp_timeline" in known:
        tabs["Warps"] = _warps
    for name in launch:
        if name not in (*known, *contents.access_maps):
            tabs[name] = partial(_own_map, name=name)
    if "overview" in known and launch.code:
        tabs["Source"] = _source
    if "block_sched" in known:
        tabs["Blocks"] = _blocks
    if known & {"flops"} or builtin_map(launch, "dmat"):
        tabs["Throughput"] = _throughput
    elif "overview" in known or {"gmem_bytes", "tensorop_count"} <= launch.maps.keys():
        tabs["Roofline"] = _roofline
    return tabs | ({"Source": _source} if launch.code else {})


def fill(tab: Tab, contents: Contents, choices: Choices) -> Page:
    with (page := Page()).noting_problems():
        tab(page, contents, choices)
    return page


def compare(page: Page, contents: Contents, choices: Choices, baseline: Contents) -> None:
    if contents.is_quick and baseline.is_quick:
        page.add(changes_table(baseline.launch, contents.launch))
        remaining = {row.kind for _, row in contents.findings().rows()}
        remaining.update(contents.of(analysis.findings).attrs["unchecked_kinds"])
        gone = (row for _, row in baseline.findings().rows() if row.kind not in remaining)
        page.add(*(Note(f"No longer found: {row.message}", "fixed") for row in gone))
    plain, theirs = {"time": time_base(choices)}, tabs_of(baseline)
    for name, tab in tabs_of(contents).items():
        is_slow = name == "Throughput" and not (contents.is_quick and baseline.is_quick)
        if name in theirs and name not in ("Source", "Roofline") and not is_slow:
            old, new = fill(theirs[name], baseline, plain), fill(tab, contents, plain)
            twins = {view.title: view for view in old.views}
            page.add(*(side_by_side(twins[v.title], v) for v in new.views if v.title in twins))
            page.has_time |= old.has_time and new.has_time


def _warps(page: Page, contents: Contents, choices: Choices) -> None:
    launch = contents.launch
    page.controls.append(entry("timeline_block", "Block", "0", choices))
    block, *others = numbers(choices.get("timeline_block", ""), "Blocks", launch.block_count) or [0]
    if others:
        raise TraceError("The timeline shows one block. Give one number.")
    page.add(WarpView(launch, block))


def _blocks(page: Page, contents: Contents, choices: Choices) -> None:
    page.add(CdfView(contents.launch, contents.of(schedule)))
    page.add(SmView(contents.launch, contents.of(schedule)))


def _throughput(page: Page, contents: Contents, choices: Choices) -> None:
    launch, rates = contents.launch, contents.of(analysis.throughput)
    page.add(*(RateView(launch, rates, name) for name in AMOUNTS if f"{name}_rate" in rates))
    if "flops" in launch.maps and (work := contents.of(analysis.tensor_cores))["activity"].any():
        page.add(TensorCoreView(launch, work))
    page.add(contents.of(ProgressView, "flops" if "flops" in launch.maps else "dmat", "timer"))
    try:
        _roofline(page, contents, choices)
    except NoSuchMapError:
        missing = "flops for arithmetic" if "flops" not in launch.maps else "dmat for traffic"
        page.add(Note(f"Add -p {missing}, and for a roofline."))


def _roofline(page: Page, contents: Contents, choices: Choices) -> None:
    view = RooflineView(contents.launch, contents.of(analysis.roofline))
    page.add(Note(f"No roofline. {view.caption}.") if view.is_empty else view)


def _source(page: Page, contents: Contents, choices: Choices) -> None:
    launch, line = contents.launch, choices.get("line")
    figures = contents.of(site_figures) if contents.is_quick else []
    if not (found := list(listings(launch, figures, contents.findings()))):
        page.add(Note("This trace was saved without its source."))
        return
    *files, assembly = found
    if not files and not assembly.file and launch.code and launch.code.sites:
        page.add(Note("The kernel has no source here. Build it with -lineinfo to see its lines."))
    page.add(*files)
    on_line = {index for index, site in enumerate(sites_of(launch)) if line_key(site) == line}
    for name in contents.access_maps if on_line else ():
        if (accesses := contents.accesses(name)).fields.site and on_line & accesses.sites:
            add_dmat(page, contents, {"line": line or "", "time": time_base(choices)}, name)
            page.controls.clear()
            break
    page.add(assembly)


def _own_map(page: Page, contents: Contents, choices: Choices, name: str) -> None:
    launch, records = contents.launch, contents.launch.map(name)
    schema = records.schema
    if clock_field(schema):
        page.add(contents.of(ProgressView, name, time_base(choices)))
        page.has_time = True
    page.add(contents.of(map_table, name))
    if isinstance(records, MapTable):
        histograms = [f for f in schema.fields if f.role == "histogram" and records.entry_count]
        page.add(*(HistogramView(launch, records, field) for field in histograms))
        return
    fields = {field.name: field for field in (*amount_fields(schema), *schema.fields)}
    field = fields.get(choices.get("field", ""), next(iter(fields.values())))
    if len(fields) > 1:
        page.controls.append(
            menu("field", "Field", {each: f"Field: {each}" for each in fields}, field.name)
        )
    spread = contents.of(field_spread, name, field.name)
    if spread.counts.any() or spread.not_finite:
        page.add(*(kind(launch, name, field, spread) for kind in (DistributionView, GridView)))
