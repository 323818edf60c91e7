"""`profile`: capture the launches of a block of code."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from types import TracebackType

from neutrino_lab.engine import interrupts
from neutrino_lab.engine.capture import Capture
from neutrino_lab.engine.cuda.attachment import Attachment, attach
from neutrino_lab.engine.instrumenting import check_route
from neutrino_lab.engine.options import Options, check_number, check_path, parse_bytes, parse_ranges
from neutrino_lab.errors import NeutrinoError, ProbeError, TraceError
from neutrino_lab.probes import Probe, ProbeLike, load_probe
from neutrino_lab.probes.focus import Focus
from neutrino_lab.trace import Launch, Trace
from neutrino_lab.trace.names import NameFilter

_running = threading.Lock()
_capture: Capture | None = None
_last: Trace | None = None


class profile:
    """Probe the kernels that are launched within a `with` block, from any thread.

    The block gives a `Trace`, which is filled when the block ends, even by an exception.

    Parameters
    ----------
    probe
        The name of a built-in probe, the path of a probe file, a `Probe`, or a list of those.
        With `"none"`, launches are only timed.
    kernel, exclude
        Keep or drop kernels whose name holds this text, or matches `re:PATTERN`.
    range
        Probe only within the `annotate` or NVTX range that has this name, or matches `re:PATTERN`.
    skip, count
        Of the launches so chosen, leave out the first `skip`, and probe at most `count`.
    max_bytes
        The device memory for records, such as `"500MB"`. The default is an eighth of what is
        free, and at most 2 GiB. Records that do not fit are counted as dropped.
    max_host_bytes
        The host memory for records. The rest go to a temporary folder. The default is a quarter
        of the memory that the machine, or its container, has free.
    memusage
        Report the size of each launch's maps, as `map_bytes`, and keep no records.
    save
        A path at which launches are saved as they come, in place of an older trace.
    sample
        Record only one block in this many.
    lines, exclude_lines
        Keep or drop the sites on these source lines, such as `"kernel.cu:10-20"`.
    region, exclude_region
        Keep or drop the sites in the regions that comments give these names.
    route
        Force `"ptx"` or `"sass"` on a GPU. By default a kernel's PTX is probed, or else its
        machine code.
    callback
        Called with each probed `Launch`, after the block has ended without an exception.
    """

    #: Whether `last` is to return its trace.
    _is_kept = True

    def __init__(
        self,
        probe: ProbeLike | Sequence[ProbeLike] = "overview",
        *,
        kernel: str | Sequence[str] | None = None,
        exclude: str | Sequence[str] | None = None,
        range: str | Sequence[str] | None = None,
        skip: int = 0,
        count: int | None = None,
        max_bytes: int | str | None = None,
        max_host_bytes: int | str | None = None,
        memusage: bool = False,
        save: str | os.PathLike[str] | None = None,
        sample: int | None = None,
        lines: str | Sequence[str] | None = None,
        exclude_lines: str | Sequence[str] | None = None,
        region: str | Sequence[str] | None = None,
        exclude_region: str | Sequence[str] | None = None,
        route: str | None = None,
        callback: Callable[[Launch], object] | None = None,
    ) -> None:
        focus = Focus.parse(sample, lines, exclude_lines, region, exclude_region)
        self._options = Options(
            _load(probe, focus),
            NameFilter(kernel, exclude),
            parse_ranges(range),
            check_number("skip", skip, 0),
            None if count is None else check_number("count", count, 1),
            check_route(route),
            parse_bytes("max_bytes", max_bytes),
            parse_bytes("max_host_bytes", max_host_bytes),
            bool(memusage),
            check_path(save),
        )
        if not (callback is None or callable(callback)):
            raise NeutrinoError(f"callback must be a function of a Launch, and not {callback!r}.")
        self._callback = callback
        self._attachment: Attachment | None = None

    @interrupts.protected
    def __enter__(self) -> Trace:
        global _capture
        self._shield = interrupts.Shield()
        if not _running.acquire(blocking=False):
            self._shield.lower()
            raise NeutrinoError("A profile is already running. Give one of them both probes.")
        self._trace = Trace()
        try:
            _capture = self._new_capture()
            self._attachment = attach(_capture)
            self._shield.deliver()
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise
        return self._trace

    @interrupts.protected
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        global _capture, _last
        capture, _capture = _capture, None
        trace, attachment, self._attachment = vars(self).pop("_trace"), self._attachment, None
        try:
            with ExitStack() as afterwards:
                if capture:
                    _last = trace if self._is_kept else _last
                    afterwards.callback(capture.close, trace)
                if attachment:
                    attachment.close(in_a_hurry=error is not None)
        finally:
            # Freeing a thread runs a callback, which would swallow the interrupt that comes next.
            del attachment, capture
            _running.release()
            self._shield.lower()
            interrupts.resume()
        if self._callback and error is None:
            for launch in trace:
                self._callback(launch)

    def _new_capture(self) -> Capture:
        return Capture(self._options, has_origins=True)


def last() -> Trace:
    """The trace of the latest `%%neutrino` cell or `profile` block."""
    if _last is None:
        raise TraceError("Nothing has been profiled yet. Run a %%neutrino cell or lab.profile.")
    return _last


def running_capture() -> Capture | None:
    return _capture


def _load(probe: ProbeLike | Sequence[ProbeLike], focus: Focus) -> Probe | None:
    probes = list(probe) if isinstance(probe, list | tuple) else [probe]
    if probes and all(each == "none" for each in probes):
        return None
    if "none" in probes:
        raise ProbeError(
            "The probe 'none' times launches unprobed. Give it alone, or leave it out."
        )
    return replace(load_probe(probe), focus=focus)
