"""The settings of one run, checked before it starts."""

import os
import re
from dataclasses import dataclass, field
from numbers import Integral
from typing import SupportsInt

from neutrino_lab.errors import NeutrinoError
from neutrino_lab.probes import Probe
from neutrino_lab.trace.metadata import Route
from neutrino_lab.trace.names import NameFilter

_PREFIXES = "kmgt"


@dataclass(frozen=True)
class Options:
    """`profile` describes these. With no `probe`, launches are only timed."""

    probe: Probe | None
    names: NameFilter = field(default_factory=NameFilter)
    ranges: tuple[re.Pattern[str], ...] = ()
    skip: int = 0
    count: int | None = None
    route: Route | None = None
    max_bytes: int | None = None
    max_host_bytes: int | None = None
    memusage: bool = False
    save: str | os.PathLike[str] | None = None


def parse_bytes(name: str, size: int | str | None) -> int | None:
    if size is None:
        return None
    number = r"\d[\d_]*\.?\d*(?:e\+?\d+)?"
    match = re.fullmatch(rf"({number})\s*(?:([{_PREFIXES}])(i?))?b?", str(size).strip().lower())
    if match:
        power = _PREFIXES.index(match[2]) + 1 if match[2] else 0
        nbytes = float(match[1].replace("_", "")) * (1024 if match[3] else 1000) ** power
        if 1024 <= nbytes < 1 << 60:
            return int(nbytes)
    raise NeutrinoError(
        f"{name} must be a size of at least 1KiB, such as 500MB or 2GiB, and not {size!r}."
    )


def check_number(name: str, value: SupportsInt, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise NeutrinoError(
            f"{name} must be a whole number of at least {least}, and not {value!r}."
        )
    return int(value)


def parse_ranges(names: object) -> tuple[re.Pattern[str], ...]:
    """A range is chosen by its whole name, so that "step 1" leaves out "step 10"."""
    texts = () if names is None else names if isinstance(names, list | tuple) else (names,)
    if not all(isinstance(text, str) and text for text in texts):
        raise NeutrinoError(f"range must be a name or a list of names, and not {names!r}.")
    try:
        return tuple(
            re.compile(text[3:] if text.startswith("re:") else rf"\A{re.escape(text)}\Z")
            for text in texts
        )
    except re.error as error:
        raise NeutrinoError(
            f"The range 're:{error.pattern!s}' is not a regular expression: {error}. "
            "Leave out 're:' to give its name."
        ) from None


def check_path(path: str | os.PathLike[str] | None) -> str | os.PathLike[str] | None:
    if path is None or (isinstance(path, str | os.PathLike) and os.fspath(path)):
        return path
    raise NeutrinoError(f'save must be a path, such as "run.zarr", and not {path!r}.')
