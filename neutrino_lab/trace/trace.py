"""The launches of one profiled run."""

from collections.abc import Iterable

from neutrino_lab.trace.launch import Launch


class Trace:
    """`all_launches` includes those that were not probed. `notes` are about the run as a whole."""

    def __init__(self, launches: Iterable[Launch] = (), notes: Iterable[str] = ()) -> None:
        self.all_launches = list(launches)
        self.notes = list(notes)

    def __getitem__(self, index: int) -> Launch:
        return [launch for launch in self.all_launches if launch.info.status == "probed"][index]
