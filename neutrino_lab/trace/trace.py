"""The launches of one profiled run."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, SupportsIndex, overload

from neutrino_lab.errors import TraceError
from neutrino_lab.trace import overview, selection
from neutrino_lab.trace.launch import Launch
from neutrino_lab.trace.names import NameFilter, Names
from neutrino_lab.trace.redaction import WITHOUT_SOURCE, without_source
from neutrino_lab.trace.selection import Numbers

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
        self._sorted_out: tuple[list[Launch], list[Launch]] = [], []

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
        """A row for each of `all_launches`. Columns that no launch has are left out."""
        from neutrino_lab.trace.launch_tables import launch_table

        return launch_table(self.all_launches)

    def summary(self) -> str:
        """One sentence on what was probed, or on why nothing was."""
        return overview.summary(self.all_launches) if self.all_launches else self._why_empty

    def select(
        self,
        kernel: Names = None,
        *,
        exclude: Names = None,
        range: Names = None,
        operator: Names = None,
        module: Names = None,
        host: Names = None,
        rank: Numbers = None,
        device: Numbers = None,
        stream: Numbers = None,
    ) -> Trace:
        """The launches, probed or not, that match all that is given, and not `exclude`.

        A name is a substring or `re:PATTERN`, and a list matches if any of its items does. `range`
        matches any enclosing annotation or NVTX range.
        """
        matches = cache(NameFilter(kernel, exclude).matches)
        chosen = [launch for launch in self.all_launches if matches(launch.kernel)]
        seen = overview.kernel_names(self.all_launches)
        why_empty = f"The selection matches none of the kernels: {seen}."
        texts = {"range": range, "operator": operator, "module": module, "host": host}
        numbers = {"rank": rank, "device": device, "stream": stream}
        for keyword, wanted in (*texts.items(), *numbers.items()):
            if wanted is None:
                continue
            before, chosen = chosen, selection.having(chosen, keyword, wanted)
            if before and not chosen:
                seen = ", ".join(overview.abridged(selection.seen(before, keyword))) or "none"
                why_empty = f"No launch matches {keyword}={wanted!r}. The {keyword}s are: {seen}."
        return self._subset(chosen, why_empty)

    def without_source(self) -> Trace:
        """The same records, with no source files, assembly, probe source or lines of Python.

        Names stay: of kernels, files, tensors, operators, modules and ranges. So do line numbers,
        the probed opcodes, compiler settings and the reasons for skipping a kernel.
        """
        bare = self._subset(without_source(self.all_launches), self._why_empty)
        bare.notes = list(dict.fromkeys([*self.notes, WITHOUT_SOURCE]))
        return bare

    def save(self, path: str | os.PathLike[str], *, source: bool = True) -> None:
        """Write a zarr folder, such as "run.zarr", or one file, "run.zip". `path` may be a URL.

        It replaces an older trace, and nothing else. A save that fails changes nothing.
        `source=False` saves what `without_source` gives.
        """
        from neutrino_lab.trace import storage

        trace = self if source else self.without_source()
        storage.save(path, list(trace.all_launches), trace.notes)

    def _probed(self) -> list[Launch]:
        # Comparing is far quicker than choosing again, which a loop over indices would do.
        if self._sorted_out[0] != self.all_launches:
            probed = [launch for launch in self.all_launches if launch.info.status == "probed"]
            self._sorted_out = list(self.all_launches), probed
        return self._sorted_out[1]

    def _subset(self, launches: Sequence[Launch], why_empty: str) -> Trace:
        subset = Trace(launches, self.notes)
        subset._why_empty = why_empty if self.all_launches else self._why_empty
        return subset
