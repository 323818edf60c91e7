"""A kernel's source with figures beside each line, and its PTX or SASS."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import PurePath
from typing import Any

import pandas as pd
from pygments.lexers import CudaLexer, PythonLexer
from pygments.token import Token

from neutrino_lab.analysis.site_figures import SiteFigure
from neutrino_lab.trace import Launch
from neutrino_lab.trace.overview import counted
from neutrino_lab.viz.findings_list import FindingsList, badge
from neutrino_lab.viz.markup import aligned, bar, heading, inert, tag
from neutrino_lab.viz.places import line_key, sites_of
from neutrino_lab.viz.wording import compact, number, shortened, with_caveats

_BEFORE, _AFTER, _LEAD_IN, _MOST_COLUMNS = 5, 2, 40, 200
_WHOLE_SOURCE, _WHOLE_ASSEMBLY = 60, 1500
_KEPT_FILES = 8
_TOKEN_CLASSES = {Token.Comment: "c", Token.Keyword: "k", Token.String: "s", Token.Number: "n"}


@dataclass(frozen=True)
class Listing:
    """One file, or with no `file` the assembly. `sites` are those on each line, from 1."""

    file: str | None
    code: str
    sites: dict[int, list[int]]
    launch: Launch
    figures: Sequence[SiteFigure]
    findings: FindingsList

    def html(self, most_rows: int = 3000) -> str:
        columns, numbers = self._columns(), self._shown_lines()
        lines, sites = self._marked_up(numbers), sites_of(self.launch)
        badges = defaultdict(list)
        for rank, finding in self.findings.rows():
            if not pd.isna(finding.site):
                badges[int(finding.site)].append(badge(rank, finding.message))
        minor = ["neutrino-minor" * _is_minor(figure, values) for figure, values in columns]
        head = [
            tag("th", inert(figure.name), css=css, title=figure.meaning)
            for (figure, _), css in zip(columns, minor, strict=True)
        ]
        rows = [tag("tr", tag("th"), *head, tag("th"))] * bool(head)
        greatest = [values.abs().max() or 1 for _, values in columns]
        for index, line in enumerate(numbers[:most_rows]):
            if index and line > numbers[index - 1] + 1:
                rows.append(tag("tr", tag("td", "⋮"), *(tag("td", css=c) for c in [*minor, ""])))
            if not (self.file or lines[line].strip()):
                continue
            here = self.sites.get(line, [])
            cells = [
                _cell(figure, values.get(line) if here else None, top, css)
                for (figure, values), top, css in zip(columns, greatest, minor, strict=True)
            ]
            marks = (mark for site in here for mark in badges[site])
            code = tag("td", tag("code", lines[line]), *marks)
            key = line_key(sites[here[0]]) if here else None
            pick = None if key is None else {"line": key}
            rows.append(tag("tr", tag("td", str(line)), *cells, code, pick=pick, data_line=key))
        caption = self._caption() + f". The first {most_rows:,} lines" * (len(numbers) > most_rows)
        table = tag("div", tag("table", *rows), css="neutrino-scroll", data_keep=self._title())
        return tag("div", heading(self._title(), caption), table, css="neutrino-listing")

    def text(self) -> str:
        columns, lines = self._columns(), self.code.split("\n")
        numbers = sorted({line for _, values in columns for line in values.index})[:_WHOLE_SOURCE]
        table = [["line", *(figure.name for figure, _ in columns)]]
        table += (
            [str(line), *(compact(v[line]) if line in v.index else "" for _, v in columns)]
            for line in numbers
        )
        code = ["", *(shortened("".join(lines[n - 1 : n]).strip(), 60) for n in numbers)]
        rows = map("  ".join, zip(aligned(table, str.rjust), code, strict=True))
        return "\n".join([f"{self._title()}: {self._caption()}", *rows]) if numbers else ""

    def _title(self) -> str:
        if self.file:
            return PurePath(self.file).name
        return "SASS" if self.launch.route == "sass" else "PTX"

    def _caption(self) -> str:
        caption = counted(sum(map(len, self.sites.values())), "site", "sites")
        if "overview" in self.launch.maps and self.figures:
            caption += ". Figures are estimated from a sample"
        worst = max(self.launch, key=lambda name: self.launch.map(name).dropped)
        return with_caveats(caption, self.launch, worst)

    def _columns(self) -> list[tuple[SiteFigure, "pd.Series[float]"]]:
        line_of: Any = {site: line for line, sites in self.sites.items() for site in sites}
        columns = []
        for figure in self.figures:
            values: Any = figure.amounts.astype(float).groupby(line_of).sum()
            if figure.per is not None:
                values = values / figure.per.astype(float).groupby(line_of).sum()
            if len(values := values[values.abs() > 0].rename(int)):
                columns.append((figure, values))
        return columns

    def _shown_lines(self) -> list[int]:
        """All of a short text. Else the kernel's first lines, and those around each site."""
        lines = self.code.rstrip().split("\n")
        if len(lines) <= (_WHOLE_SOURCE if self.file else _WHOLE_ASSEMBLY):
            return list(range(1, len(lines) + 1))
        name = re.escape(re.split(r"[<(]", self.launch.kernel)[0].split(" ")[-1].split("::")[-1])
        defines = re.compile(rf"\b(def|void|entry) {name}\b")
        firsts = [n for n, line in enumerate(lines, 1) if defines.search(line)]
        shown = {n for site in self.sites for n in range(site - _BEFORE, site + _AFTER + 1)}
        start = max((n for n in firsts if n <= min(self.sites, default=n)), default=None)
        if start or not shown:
            start = start or 1
            end = max(self.sites) if self.sites else start + _LEAD_IN
            shown = {n for n in shown if n >= start - 1} | {
                *range(start - 1, min(end, start + 300))
            }
        return sorted(n for n in shown if 1 <= n <= len(lines))

    def _marked_up(self, numbers: list[int]) -> dict[int, str]:
        if self.file:
            lines = _highlighted(self.code, max(numbers, default=0))
            return {number: lines[number - 1] for number in numbers}
        lines = self.code.split("\n")
        return {n: inert(shortened(lines[n - 1].expandtabs(4), _MOST_COLUMNS)) for n in numbers}


@lru_cache(_KEPT_FILES)
def _highlighted(code: str, last: int) -> list[str]:
    """Each line as HTML, at least up to the line `last`."""
    lexer = CudaLexer() if re.search("__global__|__device__|#include", code) else PythonLexer()
    found = [""]
    for _, kind, text in lexer.get_tokens_unprocessed(code.expandtabs(4) + "\n"):
        css = _token_class(kind)
        first, *rest = (
            tag("i", inert(part), css=css) if css and part else inert(part)
            for part in text.split("\n")
        )
        found[-1] += first
        found += rest
        if len(found) > last:
            break
    return found


@cache
def _token_class(kind: Any) -> str | None:
    return next((css for token, css in _TOKEN_CLASSES.items() if kind in token), None)


def listings(
    launch: Launch, figures: Sequence[SiteFigure], findings: FindingsList
) -> Iterator[Listing]:
    """The files that have sites, that with the most first, and last the assembly."""
    if launch.code is None:
        return
    sources, sites = launch.code.sources, launch.code.sites
    files = {f: _by_line((i, s.line) for i, s in enumerate(sites) if s.file == f) for f in sources}
    with_sites = sorted(filter(files.get, files), key=lambda file: -len(files[file]))
    for file in with_sites or list(files)[:1]:
        yield Listing(file, sources[file], files[file], launch, figures, findings)
    if launch.code.assembly:
        by_line = _by_line((index, site.assembly_line) for index, site in enumerate(sites))
        yield Listing(None, launch.code.assembly, by_line, launch, figures, findings)


def _by_line(sites: Iterable[tuple[int, int | None]]) -> dict[int, list[int]]:
    found: dict[int, list[int]] = {}
    for site, line in sites:
        if line:
            found.setdefault(line, []).append(site)
    return found


def _is_minor(figure: SiteFigure, values: "pd.Series[float]") -> bool:
    """A narrow page leaves out the ratios that show no fault."""
    flawless = {"× ideal": 1, "Lanes": 32}.get(figure.name)
    return figure.per is not None and bool((values.round(1) == flawless).all())


def _cell(figure: SiteFigure, value: float | None, greatest: float, css: str) -> str:
    if value is None:
        return tag("td", css=css)
    if figure.per is not None:
        is_waste = figure.name == "× ideal" and value >= 1.5
        return tag("td", number(round(value, 1)), css="neutrino-remark" if is_waste else css)
    exact = number(int(value) if value.is_integer() else value)
    share = bar(abs(value) / greatest)
    return tag("td", compact(value), css="neutrino-bar", style=share, title=exact)
