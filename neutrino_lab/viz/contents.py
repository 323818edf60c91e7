"""What the explorer has worked out about one launch, kept while that launch is shown."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from neutrino_lab import analysis
from neutrino_lab.analysis.access_index import Accesses
from neutrino_lab.analysis.meanings import access_fields
from neutrino_lab.trace import Launch
from neutrino_lab.trace.records import MapRecords
from neutrino_lab.viz.dmat_view import DmatView
from neutrino_lab.viz.findings_list import FindingsList

#: Past this many events, what the first picture does not need waits until the user asks for it.
MANY_EVENTS = 1 << 22
_KEPT_DMATS = 3


def event_count(launch: Launch) -> int:
    arrays = (each for each in launch.maps.values() if isinstance(each, MapRecords))
    return sum(int(each.warps.event_count.sum()) for each in arrays)


class Contents:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.is_thorough = False
        self._kept: dict[tuple[Any, ...], Any] = {}
        self._dmats: dict[tuple[Any, ...], DmatView] = {}

    @cached_property
    def access_maps(self) -> list[str]:
        names = (name for name in self.launch if access_fields(self.launch.map(name).schema))
        return sorted(names, key=lambda name: name != "dmat")

    @property
    def is_quick(self) -> bool:
        """Whether to read all its records for a figure on the side."""
        return self.is_thorough or self.of(event_count) <= MANY_EVENTS

    @property
    def latest_dmat(self) -> DmatView | None:
        return next(reversed(self._dmats.values()), None)

    def of[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """`function(launch, *arguments)`, computed once."""
        if (key := (function, *arguments)) not in self._kept:
            self._kept[key] = function(self.launch, *arguments)
        result: T = self._kept[key]
        return result

    def accesses(self, name: str) -> Accesses:
        return self.of(analysis.accesses, name)

    def dmat(self, name: str, *options: Any) -> DmatView:
        """The latest few are kept, as each holds a fine image that took a pass to count."""
        view = self._dmats.pop(key := (name, *options), None)
        self._dmats[key] = view or DmatView(self.accesses(name), *options)
        if len(self._dmats) > _KEPT_DMATS:
            del self._dmats[next(iter(self._dmats))]
        return self._dmats[key]

    def findings(self) -> FindingsList:
        return FindingsList(self.launch, self.of(analysis.findings) if self.is_quick else None)
