"""What one tab shows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from neutrino_lab.analysis.time_bases import TimeBase
from neutrino_lab.errors import NeutrinoError
from neutrino_lab.viz.chart import Choices
from neutrino_lab.viz.markup import heading, tag
from neutrino_lab.viz.source_listing import Listing
from neutrino_lab.viz.table import Note, Table
from neutrino_lab.viz.view import View

#: Pictures in a tuple lie side by side.
Part = tuple[View, ...] | Table | Listing | Note


@dataclass
class Page:
    """`controls` are HTML. With `has_time`, its pictures follow the choice of a time base."""

    parts: list[Part] = field(default_factory=list)
    controls: list[str] = field(default_factory=list)
    has_time: bool = False

    def add(self, *parts: View | Part) -> None:
        self.parts += ((part,) if isinstance(part, View) else part for part in parts)

    @contextmanager
    def noting_problems(self) -> Iterator[None]:
        """A part that cannot be made leaves the reason in its place."""
        try:
            yield
        except NeutrinoError as error:
            if (note := Note(str(error), "remark")) not in self.parts:
                self.parts.append(note)

    @property
    def views(self) -> list[View]:
        return [view for part in self.parts if isinstance(part, tuple) for view in part]

    def widths(self, width: int) -> list[int]:
        return [width // len(p) for p in self.parts if isinstance(p, tuple) for _ in p]

    def html(self) -> str:
        return "".join(
            tag("div", *map(_picture, part), css="neutrino-row")
            if isinstance(part, tuple)
            else part.html()
            for part in self.parts
        )


def part_text(part: Part) -> str:
    return "\n".join(view.text() for view in part) if isinstance(part, tuple) else part.text()


def time_base(choices: Choices) -> TimeBase:
    return "timer" if choices.get("time") == "timer" else "cycles"


def _picture(view: View) -> str:
    hint = " · ".join(filter(None, ["Drag or Ctrl+scroll to zoom", view.hint]))
    style = f"height: {view.height}px"
    host = tag("div", css="neutrino-picture", style=style, data_hint=hint, aria_label=view.title)
    return tag("figure", heading(view.title, view.caption), host)
