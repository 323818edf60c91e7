"""What `Kernel` knows of its own launch: the host arrays that it copied, and Triton's settings."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from threading import get_ident

from neutrino_lab.engine.origins import arrays
from neutrino_lab.trace.metadata import Tensor

Settings = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Staged:
    """`copies` gives each host array under its parameter's name, and its address for the kernel."""

    copies: Callable[[], Sequence[tuple[Tensor, int]]]
    settings: Settings

    def host_pointers(self) -> list[int]:
        return sorted(host.address for host, _ in self.copies())

    def named(self, variables: Sequence[Tensor]) -> list[Tensor]:
        """Only the elements of a view are copied, so it is never described as its base."""
        return [
            replace(host, name=_name(host, variables), address=address)
            for host, address in self.copies()
        ]


_staged: dict[int, Staged] = {}


@contextlib.contextmanager
def staging(staged: Staged) -> Iterator[None]:
    _staged[get_ident()] = staged
    try:
        yield
    finally:
        del _staged[get_ident()]


def current() -> Staged | None:
    return _staged.get(get_ident())


def _name(host: Tensor, variables: Sequence[Tensor]) -> str:
    for each in variables:
        if replace(each, name=host.name) == host:
            return each.name
    start, end = arrays.bounds(host)
    for each in variables:
        first, last = arrays.bounds(each)
        if first <= start and end <= last:
            return f"view of {each.name}"
    return host.name
