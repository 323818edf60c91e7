"""The names of sites, source lines and blocks."""

from functools import lru_cache
from pathlib import PurePath

from neutrino_lab.trace import Launch
from neutrino_lab.trace.metadata import Site
from neutrino_lab.viz.chart import Choices
from neutrino_lab.viz.wording import shortened

_MAX_SOURCE, _MAX_OPCODE = 120, 40


def sites_of(launch: Launch) -> tuple[Site, ...]:
    return launch.code.sites if launch.code else ()


def line_key(site: Site) -> str:
    """What choosing the site's line sets. Without line information, that is its instruction's."""
    return f"{site.file}:{site.line}" if site.file and site.line else f":{site.assembly_line}"


def line_name(site: Site) -> str:
    if site.file and site.line:
        return f"{PurePath(site.file).name}:{site.line}"
    return f"assembly line {site.assembly_line}"


def site_name(launch: Launch, index: int) -> str:
    site = sites_of(launch)[index]
    return f"{line_name(site)} {shortened(site.opcode, _MAX_OPCODE)} [{index}]"


def source_line(launch: Launch, index: int) -> str:
    if launch.code is None or not (line := (site := launch.code.sites[index]).line):
        return ""
    lines = _lines(launch.code.sources.get(site.file or "", ""))
    return shortened(" ".join("".join(lines[line - 1 : line]).split()), _MAX_SOURCE)


@lru_cache(8)
def _lines(source: str) -> list[str]:
    return source.split("\n")


def site_lines(launch: Launch, index: int) -> list[str]:
    """For a tooltip."""
    site = sites_of(launch)[index]
    lines = [f"{line_name(site)}  {shortened(site.opcode, _MAX_OPCODE)}"]
    return lines + [shortened(code, 70) for code in [source_line(launch, index)] if code]


def to_source(launch: Launch, index: int) -> Choices:
    return {"tab": "Source", "line": line_key(sites_of(launch)[index])}


def block_name(launch: Launch, block: int) -> str:
    x, y, z = launch.grid_dim or (1, 1, 1)
    if y * z == 1:
        return f"block {block}"
    index = [int(each) for each in (block % x, block // x % y, block // (x * y))]
    return f"block {block} {tuple(index[: 2 + (z > 1)])}"
