"""Choosing launches by what is known of them."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from numbers import Integral

from neutrino_lab.errors import TraceError
from neutrino_lab.trace.launch import Launch
from neutrino_lab.trace.names import NameFilter, Names

Numbers = int | Iterable[int] | None

#: What each keyword of `Trace.select` is matched against.
_TEXTS: dict[str, Callable[[Launch], Sequence[str]]] = {
    "range": lambda launch: launch.ranges,
    "operator": lambda launch: [launch.operator] if launch.operator else [],
    "module": lambda launch: [launch.module] if launch.module else [],
    "host": lambda launch: [launch.host] if launch.host else [],
}
_NUMBERS: dict[str, Callable[[Launch], Sequence[int]]] = {
    "rank": lambda launch: [] if launch.rank is None else [launch.rank],
    "device": lambda launch: [launch.device.index],
    "stream": lambda launch: [launch.stream],
}


def having(launches: Iterable[Launch], keyword: str, wanted: Names | Numbers) -> list[Launch]:
    if keyword in _TEXTS:
        matches, texts = cache(NameFilter(wanted).matches), _TEXTS[keyword]  # type: ignore[arg-type]
        return [launch for launch in launches if any(map(matches, texts(launch)))]
    numbers = list(wanted) if isinstance(wanted, Iterable) else [wanted]
    if not all(isinstance(number, Integral) for number in numbers):
        raise TraceError(f"{keyword}= takes a number or a list of numbers, not {wanted!r}.")
    chosen = set(numbers)
    return [launch for launch in launches if chosen.intersection(_NUMBERS[keyword](launch))]


def seen(launches: Iterable[Launch], keyword: str) -> list[str]:
    """The distinct values that a keyword could have matched."""
    values = _TEXTS.get(keyword) or _NUMBERS[keyword]
    return list(dict.fromkeys(str(value) for launch in launches for value in values(launch)))
