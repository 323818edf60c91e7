"""A table of figures or a sentence, as HTML or as text."""

from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from neutrino_lab.viz.markup import aligned, bar, heading, inert, tag, worded
from neutrino_lab.viz.wording import shortened

_MAX_SOURCE_IN_TEXT = 48


@dataclass(frozen=True)
class Note:
    sentence: str
    tone: Literal["note", "remark", "fixed"] = "note"

    def html(self) -> str:
        return tag(
            "p",
            (worded if self.tone == "fixed" else inert)(self.sentence),
            css=f"neutrino-{self.tone}",
        )

    def text(self) -> str:
        return self.sentence


@dataclass(frozen=True)
class Row:
    """`source` is the line of code that `label` locates. `share` is drawn as a bar."""

    label: str
    figures: list[str]
    source: str = ""
    share: float | None = None


@dataclass(frozen=True)
class Table:
    """`headings` are those of the label and of each figure."""

    title: str
    caption: str
    headings: list[str]
    rows: list[Row]

    def html(self) -> str:
        head = "".join(f"<th>{inert(text).replace('_', '_<wbr>')}</th>" for text in self.headings)
        groups = groupby(self.rows, lambda row: row.source)
        body = "".join(_group_html(source, list(rows)) for source, rows in groups)
        table = f"<table><thead><tr>{head}</tr></thead>{body}</table>"
        shown = tag("div", table, css="neutrino-scroll") if self.rows else ""
        return tag("div", heading(self.title, self.caption), shown, css="neutrino-figures")

    def text(self) -> str:
        # The heading of a mean takes two lines, which keeps its column narrow.
        label, *headings = self.headings
        halves = [text.rpartition("/ ") for text in headings]
        upper, lower = [a + slash.strip() for a, slash, _ in halves], [b for *_, b in halves]
        head = [Row("", upper)] * any(upper) + [Row(label, lower)]
        rows = [*head, *self.rows] if self.rows else []
        lines = aligned([(row.label, *row.figures) for row in rows], str.rjust)
        sources = (shortened(row.source, _MAX_SOURCE_IN_TEXT) for row in rows)
        lines = [f"{line}  {source}".rstrip() for line, source in zip(lines, sources, strict=True)]
        return "\n".join([f"{self.title}: {self.caption}", *lines])


def _group_html(source: str, rows: list[Row]) -> str:
    """A line of code has the table's whole width, above the rows that it accounts for."""
    span = len(rows[0].figures) + 1
    code = f'<tr><td colspan="{span}"><code>{inert(source)}</code></td></tr>' if source else ""
    return f"<tbody>{code}{''.join(map(_row_html, rows))}</tbody>"


def _row_html(row: Row) -> str:
    figures = "".join(f"<td>{inert(figure)}</td>" for figure in row.figures)
    return tag("tr", tag("td", inert(row.label), css="neutrino-bar", style=bar(row.share)), figures)
