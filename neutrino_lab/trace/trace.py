"""The launches of one profiled run."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, SupportsIndex, overload

from neutrino_lab.errors import TraceError
from neutrino_lab.trace import overview
from neutrino_lab.trace.launch import Launch
from neutrino_lab.trace.names import NameFilter, Names

if TYPE_CHECKING:
    import pandas as pd


class NoSuchLaunchError(TraceError, IndexError):
    """A trace has no probed launch at an index."""


class Trace:
    """Indexing, `len` and iteration cover the probed launches.

    `all_launches` includes those that were not probed. `notes` are about the run as a whole.
    """

    def __init__(self, launches: Iterable[Launch] = (), notes: Iterable[str] = ()) -> None:
        self.all_launches = list(launches)
        self.notes = list(notes)
        self._why_empty = "No kernel was launched."

    def __len__(self) -> int:
        return len(self._probed())

    def __iter__(self) -> Iterator[Launch]:
        return iter(self._probed())

    def __reversed__(self) -> Iterator[Launch]:
        return reversed(self._probed())

    @overload
    def __getitem__(self, index: SupportsIndex) -> Launch: ...
    @overload
    def __getitem__(self, index: slice) -> Trace: ...
    def __getitem__(self, index: SupportsIndex | slice) -> Launch | Trace:
        probed = self._probed()
        if isinstance(index, slice):
            return self._subset(probed[index], "The slice holds no probed launch.")
        if not isinstance(index, SupportsIndex):
            raise TypeError(
                f"A trace is indexed by a number or a slice, not by {index!r}. "
                "Use trace.select(kernel=NAME) for a kernel, and trace[0][NAME] for a map."
            )
        if not -len(probed) <= operator.index(index) < len(probed):
            raise NoSuchLaunchError(f"There is no probed launch {index}. {self.summary()}")
        return probed[index]

    def __repr__(self) -> str:
        return overview.as_text(self.summary(), self.all_launches, self.notes)

    def _repr_html_(self) -> str:
        return overview.as_html(self.summary(), self.all_launches, self.notes)

    @property
    def launches(self) -> pd.DataFrame:
        """A row for each of `all_launches`. `device` is the device's index."""
        return overview.launch_table(self.all_launches)

    def summary(self) -> str:
        """One sentence on what was probed, or on why nothing was."""
        return overview.summary(self.all_launches) if self.all_launches else self._why_empty

    def select(self, kernel: Names = None, *, exclude: Names = None) -> Trace:
        """The launches, probed or not, whose kernel matches `kernel` and not `exclude`.

        Each is a substring or `re:PATTERN`, or a list of them.
        """
        names = NameFilter(kernel, exclude)
        chosen = [launch for launch in self.all_launches if names.matches(launch.kernel)]
        seen = overview.kernel_names(self.all_launches)
        return self._subset(chosen, f"The selection matches none of the kernels: {seen}.")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the trace as a zarr folder, such as "run.zarr", that `open` reads on any machine.

        It replaces an older trace, and nothing else. A save that fails changes nothing.
        """
        from neutrino_lab.trace import storage

        storage.save(path, list(self.all_launches), self.notes)

    def _probed(self) -> list[Launch]:
        return [launch for launch in self.all_launches if launch.info.status == "probed"]

    def _subset(self, launches: Sequence[Launch], why_empty: str) -> Trace:
        subset = Trace(launches, self.notes)
        subset._why_empty = why_empty if self.all_launches else self._why_empty
        return subset
