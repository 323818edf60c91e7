"""The DMAT under its filters."""

from neutrino_lab.analysis.access_counting import AccessFilter
from neutrino_lab.probes.schema import ACCESS_KINDS
from neutrino_lab.viz.address_labels import tensor_bands
from neutrino_lab.viz.chart import Choices
from neutrino_lab.viz.contents import Contents
from neutrino_lab.viz.controls import entry, menu, numbers
from neutrino_lab.viz.page import Page, time_base
from neutrino_lab.viz.places import line_key, line_name, site_name, sites_of, source_line
from neutrino_lab.viz.wording import binary_size, shortened

_PAGE_SIZES = [1 << bits for bits in (5, 7, 9, 12, 16, 21)]


def add_dmat(page: Page, contents: Contents, choices: Choices, name: str) -> None:
    launch, accesses = contents.launch, contents.accesses(name)
    fields, sites = accesses.fields, sites_of(launch)
    used = sorted(accesses.sites) if fields.site else []
    lines = {line_key(sites[i]): f"{line_name(sites[i])} {source_line(launch, i)}" for i in used}
    line = choices.get("line", "") if used else ""
    on_line = [index for index in used if line in ("", line_key(sites[index]))]
    bands = [] if fields.is_shared else tensor_bands(launch, accesses.axis())
    menus = {
        "kind": {kind: f"{kind}s" for kind in ACCESS_KINDS if fields.kind},
        "tensor": {band.name: band.name for band in bands},
        "line": lines | ({} if line in ("", *lines) else {line: "a line with no access"}),
        "site": {str(index): site_name(launch, index) for index in on_line},
    }
    chosen = {key: choices[key] for key, options in menus.items() if choices.get(key) in options}
    for key, options in menus.items():
        if options:
            texts = {value: shortened(text, 70) for value, text in options.items()}
            control = menu(key, key.capitalize(), {"": f"All {key}s"} | texts, chosen.get(key, ""))
            page.controls.append(control)
    sizes = {"": "Any page"} | {str(size): f"Pages of {binary_size(size)}" for size in _PAGE_SIZES}
    page.controls += [entry("sm", "SMs", "all", choices)] * ("sm" not in launch.info.unrecorded)
    page.controls += [entry("block", "Blocks", "all", choices)]
    page.controls += [menu("page", "Page size", sizes, size := choices.get("page", ""))]
    page.has_time = "start_time" not in launch.info.unrecorded
    time = time_base(choices) if page.has_time else "cycles"

    where = AccessFilter(
        kinds=(chosen["kind"],) if "kind" in chosen else None,
        sites=(int(chosen["site"]),) if "site" in chosen else tuple(on_line) if line else None,
        sms=numbers(choices.get("sm", ""), "SMs", int(accesses.warps.sm.max()) + 1),
        blocks=numbers(choices.get("block", ""), "Blocks", launch.block_count),
    )
    page_bytes = int(size) if size else None
    page.add(contents.dmat(name, time, where, chosen.get("tensor"), page_bytes))
