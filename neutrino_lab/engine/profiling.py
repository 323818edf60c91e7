"""`profile`: capture the launches of a block of code."""

import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import TracebackType

from neutrino_lab.engine import interrupts
from neutrino_lab.engine.capture import Capture
from neutrino_lab.engine.cuda.attachment import Attachment, attach
from neutrino_lab.engine.instrumenting import check_route
from neutrino_lab.errors import NeutrinoError, TraceError
from neutrino_lab.probes import ProbeLike, load_probe
from neutrino_lab.probes.focus import Focus
from neutrino_lab.trace import Launch, Trace
from neutrino_lab.trace.names import NameFilter

_PREFIXES = "kmgt"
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
    kernel, exclude
        Keep or drop kernels whose name holds this text, or matches `re:PATTERN`.
    max_bytes
        The device memory for records, such as `"500MB"`. The default is an eighth of what is
        free, and at most 2 GiB. Records that do not fit are counted as dropped.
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

    def __init__(
        self,
        probe: ProbeLike | Sequence[ProbeLike] = "dmat",
        *,
        kernel: str | Sequence[str] | None = None,
        exclude: str | Sequence[str] | None = None,
        max_bytes: int | str | None = None,
        sample: int | None = None,
        lines: str | Sequence[str] | None = None,
        exclude_lines: str | Sequence[str] | None = None,
        region: str | Sequence[str] | None = None,
        exclude_region: str | Sequence[str] | None = None,
        route: str | None = None,
        callback: Callable[[Launch], object] | None = None,
    ) -> None:
        budget = None if max_bytes is None else _parse_bytes(max_bytes)
        focus = Focus.parse(sample, lines, exclude_lines, region, exclude_region)
        self._settings = (
            replace(load_probe(probe), focus=focus),
            NameFilter(kernel, exclude),
            budget,
            check_route(route),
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
        self._trace, _capture = Trace(), Capture(*self._settings)
        try:
            self._attachment = attach(_capture)
            if interrupts.is_pending():
                raise KeyboardInterrupt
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
        assert capture
        trace, attachment, self._attachment = vars(self).pop("_trace"), self._attachment, None
        try:
            if attachment:
                attachment.close(in_a_hurry=error is not None)
        finally:
            trace.all_launches += capture.launches()
            trace.notes += capture.notes
            _last = trace
            _running.release()
            self._shield.lower()
            interrupts.resume()
        if self._callback and error is None:
            for launch in trace:
                self._callback(launch)


def last() -> Trace:
    """The trace of the latest `%%neutrino` cell or `profile` block."""
    if _last is None:
        raise TraceError("Nothing has been profiled yet. Run a %%neutrino cell or lab.profile.")
    return _last


def running_capture() -> Capture | None:
    return _capture


def _parse_bytes(size: int | str) -> int:
    number = r"\d[\d_]*\.?\d*(?:e\+?\d+)?"
    match = re.fullmatch(rf"({number})\s*(?:([{_PREFIXES}])(i?))?b?", str(size).strip().lower())
    if match:
        power = _PREFIXES.index(match[2]) + 1 if match[2] else 0
        nbytes = float(match[1].replace("_", "")) * (1024 if match[3] else 1000) ** power
        if 1024 <= nbytes < 1 << 60:
            return int(nbytes)
    raise NeutrinoError(
        f"max_bytes must be a size of at least 1KiB, such as 500MB or 2GiB, and not {size!r}."
    )
