"""Which pictures and tables show a launch. The units and roles of each map's fields decide."""

from collections.abc import Iterator
from contextlib import contextmanager

from neutrino_lab.analysis import PageAccesses, page_accesses
from neutrino_lab.analysis.meanings import access_fields, clock_field
from neutrino_lab.analysis.time_bases import TimeBase
from neutrino_lab.errors import NeutrinoError
from neutrino_lab.trace import Launch
from neutrino_lab.trace.table import MapTable
from neutrino_lab.viz.cdf_view import CdfView
from neutrino_lab.viz.dmat_view import DmatView
from neutrino_lab.viz.histogram_view import HistogramView
from neutrino_lab.viz.map_tables import map_table
from neutrino_lab.viz.progress_view import ProgressView
from neutrino_lab.viz.table import Table
from neutrino_lab.viz.view import View

Part = View | Table
_BLOCK_SCHED_FIELDS = {"start", "elapsed"}


class Contents:
    """`parts` are in the order shown. `problems` say why any map could not be read."""

    def __init__(self, launch: Launch, time: TimeBase = "cycles") -> None:
        self.launch = launch
        self.problems: list[str] = []
        self.parts: list[Part] = []
        self._accesses: dict[str, PageAccesses] = {}
        self._timed: dict[int, str] = {}
        # Pictures over time come first, beside the switch of their time base.
        for name in launch:
            if clock_field(launch.map(name).schema):
                with self._noting_problems():
                    self.parts.append(self._over_time(name, time))
                    self._timed[len(self.parts) - 1] = name
        for name in sorted(launch, key=lambda name: name != "block_sched"):
            with self._noting_problems():
                self.parts += self._timeless(name)

    @property
    def views(self) -> list[View]:
        return [part for part in self.parts if not isinstance(part, Table)]

    @property
    def has_time(self) -> bool:
        return bool(self._timed)

    def set_time(self, time: TimeBase) -> None:
        for index, name in self._timed.items():
            self.parts[index] = self._over_time(name, time)

    def text(self) -> str:
        return "\n\n".join([*self.problems, *map(part_text, self.parts)])

    @contextmanager
    def _noting_problems(self) -> Iterator[None]:
        try:
            yield
        except NeutrinoError as error:
            if str(error) not in self.problems:
                self.problems.append(str(error))

    def _over_time(self, name: str, time: TimeBase) -> View:
        if not access_fields(self.launch.map(name).schema):
            return ProgressView(self.launch, name, time)
        if name not in self._accesses:
            self._accesses[name] = page_accesses(self.launch, name)
        return DmatView(self._accesses[name], time)

    def _timeless(self, name: str) -> Iterator[Part]:
        records = self.launch.map(name)
        fields = records.schema.fields
        if name == "block_sched" and {field.name for field in fields} >= _BLOCK_SCHED_FIELDS:
            yield CdfView(self.launch)
            return
        yield map_table(self.launch, name)
        if isinstance(records, MapTable) and records.entry_count:
            for field in fields:
                if field.role == "histogram":
                    yield HistogramView(self.launch, records, field)


def part_text(part: Part) -> str:
    return part.text() if isinstance(part, Table) else f"{part.title}: {part.caption}"
