"""`benchmark`: what a probe costs each kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product, takewhile
from types import TracebackType
from typing import TYPE_CHECKING, Any

from neutrino_lab.engine import interrupts, profiling
from neutrino_lab.engine.capture import Capture
from neutrino_lab.engine.choosing import Chooser
from neutrino_lab.engine.cuda import trials
from neutrino_lab.engine.cuda.request import GpuRequest
from neutrino_lab.engine.options import Options, check_number
from neutrino_lab.engine.origins import Mark
from neutrino_lab.engine.series import Series
from neutrino_lab.engine.slowdowns import Sample, slowdown_table
from neutrino_lab.engine.tickets import Ticket
from neutrino_lab.errors import InstrumentError, NeutrinoError
from neutrino_lab.probes import ProbeLike
from neutrino_lab.trace import Trace
from neutrino_lab.trace.metadata import LaunchInfo

if TYPE_CHECKING:
    import pandas as pd

_UNPROBED = "It ran unprobed, for a benchmark."


class _Timing(Capture):
    """Times the chosen launches, with a flushed cache. Rounds below 0 warm up."""

    def __init__(self, options: Options, rounds: range) -> None:
        super().__init__(replace(options, memusage=True), has_origins=True)
        self.rounds, self.samples = rounds, list[Sample]()
        self.round, self.is_probing = 0, False
        self.failure: Exception | None = None

    def admit(self, series: Series, mark: Mark | None = None) -> Ticket:
        mark = mark or self.origins.mark()
        objection = self.chooser.objection(mark) if series.is_chosen else ""
        if series.is_chosen and not objection:
            return self._time(series, mark)
        return self.ticket(series, mark, objection)

    def admit_whole(self, info: LaunchInfo, mark: Mark, reason: str) -> Ticket:
        return self._sampled(super().admit_whole(info, mark, reason), self.round, is_probed=False)

    def close(self, trace: Trace) -> None:
        self.ledger.tickets.clear()
        super().close(trace)

    def _time(self, series: Series, mark: Mark) -> Ticket:
        if isinstance(series.request, GpuRequest):
            trials.isolate(series.request)
        ticket = self.ticket(series, mark, "" if self.is_probing else _UNPROBED)
        return self._sampled(ticket, self.round, is_probed=self.is_probing)

    def _sampled(self, ticket: Ticket, number: int, *, is_probed: bool) -> Ticket:
        self.samples += [Sample(ticket, number, is_probed)] * (number >= 0)
        return ticket


class _Rehearsing(_Timing):
    """Repeats the first launch of each kernel and shape, and undoes what that wrote."""

    def __init__(self, options: Options, rounds: range) -> None:
        super().__init__(options, rounds)
        self._seen: set[object] = set()

    def _time(self, series: Series, mark: Mark) -> Ticket:
        ticket, request = self.ticket(series, mark, _UNPROBED), series.request
        if not isinstance(request, GpuRequest):
            return self._sampled(ticket, 0, is_probed=False)
        if (key := (request.original, request.info.grid_dim, request.info.block_dim)) in self._seen:
            return ticket
        self._seen.add(key)
        first = self.ticket(series, mark, "")
        if not first.argument:
            return self._sampled(first, 0, is_probed=False)
        self.abandon(first, "")
        try:
            self._rehearse(series, request, mark)
        except InstrumentError as error:
            first.skip(str(error))
            return self._sampled(first, 0, is_probed=False)
        except Exception as error:
            self.failure = error
        return ticket

    def _rehearse(self, series: Series, request: GpuRequest, mark: Mark) -> None:
        with trials.undoable(request) as restore:
            for number in takewhile(lambda _: not interrupts.is_pending(), self.rounds):
                for objection in (_UNPROBED, ""):
                    trial = self.ticket(series, mark, objection)
                    self.finish(trial, duration_us=trials.timed(request, trial.argument))
                    restore()
                    self._sampled(trial, number, is_probed=not objection)


class benchmarking(profiling.profile):
    """As `benchmark`, for a `with` block that runs once. Its `table` is ready after the block.

    The first launch of each kernel and shape is repeated, and the GPU's memory is put back after
    each trial. So the program's data end up as one run leaves them.
    """

    _kind: type[_Timing] = _Rehearsing
    _is_kept = False

    def __init__(
        self,
        probe: ProbeLike | Sequence[ProbeLike] = "dmat",
        *,
        repeats: int = 15,
        warmup: int = 2,
        **options: Any,
    ) -> None:
        super().__init__(probe, **options)
        self._rounds = range(
            -check_number("warmup", warmup, 0), check_number("repeats", repeats, 1)
        )
        if self._options.probe is None:
            raise NeutrinoError("A benchmark needs a probe to compare with. Give one such as dmat.")
        if unusable := [name for name in ("save", "memusage", "callback") if options.get(name)]:
            raise NeutrinoError(f"A benchmark keeps no records. Leave out {unusable[0]}.")

    @interrupts.protected
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        """Raises if the program's memory could not be put back."""
        super().__exit__(kind, error, _)
        if error is None and self._timing.failure:
            raise self._timing.failure

    @property
    def table(self) -> pd.DataFrame:
        return slowdown_table(self._timing.samples, self._timing.notes)

    def _new_capture(self) -> Capture:
        self._timing = self._kind(self._options, self._rounds)
        return self._timing


class _calling(benchmarking):
    _kind = _Timing

    def call(self, function: Callable[[], object]) -> None:
        timing = self._timing
        for number, is_probing in product(self._rounds, (False, True)):
            timing.round, timing.is_probing = number, is_probing
            timing.chooser = Chooser(timing.options)
            function()


def benchmark(
    fn: Callable[[], object], probe: ProbeLike | Sequence[ProbeLike] = "dmat", **options: Any
) -> pd.DataFrame:
    """Time the kernels that `fn()` launches, with and without a probe.

    `fn` is called `2 * (warmup + repeats)` times, unprobed and probed in turn, and the L2 cache is
    flushed before each launch. `repeats` is 15 and `warmup` 2 unless given. The other `options`
    are those of `profile`.

    Returns
    -------
    A row for each kernel and launch shape. `original_us` and `probed_us` are the medians of one
    launch's device time, and each has a spread: the range of the middle half of the repeats.
    `slowdown` is their ratio, and `extra_registers` what the probe adds. Where a figure is
    missing, `reason` says why.
    """
    if not callable(fn):
        raise NeutrinoError(f"benchmark needs a function, such as lambda: f(x), and not {fn!r}.")
    with (run := _calling(probe, **options)):
        run.call(fn)
    return run.table
