"""Opening saved traces, the packaged examples among them."""

import os
from collections.abc import Iterable
from pathlib import Path

from neutrino_lab.errors import TraceError
from neutrino_lab.trace.trace import Trace

EXAMPLES = Path(__file__).with_name("examples")


def open(path: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> Trace:
    """Open what `Trace.save` or the original Neutrino wrote. Records are read when they are used.

    `path` may be a URL. A folder of traces, a pattern such as "job/rank*.zip" or a list opens as
    one trace, in which each launch has its `rank`.

    Nothing in a trace is ever executed. A damaged, foreign or newer one raises `TraceError`.
    """
    from neutrino_lab.trace import finding

    return Trace(*finding.read(path))


def example(name: str) -> Trace:
    """Open a trace that ships with the package, such as "attention". It needs no GPU."""
    paths = {path.stem: path for path in sorted(EXAMPLES.glob("*.zip"))}
    if name not in paths:
        choices = ", ".join(paths) or "none, as this installation lacks them"
        raise TraceError(f"There is no example {name!r}. The examples are: {choices}.")
    return open(paths[name])
