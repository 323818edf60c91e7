"""A launch's findings, each with its evidence and remedy."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from neutrino_lab.trace import Launch
from neutrino_lab.viz.markup import inert, tag, worded
from neutrino_lab.viz.places import to_source

_OPEN_AT_FIRST = 2


@dataclass(frozen=True)
class FindingsList:
    """`frame` is None while the launch's records have not been checked."""

    launch: Launch
    frame: pd.DataFrame | None

    def rows(self) -> Iterator[tuple[int, Any]]:
        """Each finding with its rank, from 1."""
        return enumerate(() if self.frame is None else self.frame.itertuples(), 1)

    def html(self, is_live: bool = False) -> str:
        if self.frame is None:
            button = tag("button", "Check them now", pick={"thorough": "yes"}) * is_live
            return tag("p", inert(self._verdict()), " ", button, css="neutrino-note")
        items = []
        for rank, row in self.rows():
            site = None if pd.isna(row.site) else int(row.site)
            link = "" if site is None else tag("a", "source", pick=to_source(self.launch, site))
            summary = tag("summary", badge(rank), tag("b", worded(row.message)), " ", link)
            body = tag("p", worded(row.evidence), " ", worded(row.remedy))
            items.append(tag("details", summary, body, open=rank <= _OPEN_AT_FIRST))
        if verdict := self._verdict():
            reasons = (tag("p", inert(text)) for text in self.frame.attrs["unchecked"])
            items.append(
                tag("details", tag("summary", inert(verdict)), *reasons, css="neutrino-note")
            )
        return tag("div", *items, css="neutrino-findings")

    def text(self) -> str:
        lines = [f"{n}. {row.message}\n   {row.evidence} {row.remedy}" for n, row in self.rows()]
        return "\n".join(filter(None, [*lines, self._verdict()]))

    def _verdict(self) -> str:
        if self.frame is None:
            return "It has many records, so lab.analysis.findings(launch) has not checked them."
        topics = ", ".join(text.partition(":")[0].lower() for text in self.frame.attrs["unchecked"])
        return ("No findings. " * self.frame.empty + f"Unchecked: {topics}." * bool(topics)).strip()


def badge(rank: int, title: str | None = None) -> str:
    return tag("span", f"{rank} ", css="neutrino-badge", title=title)
