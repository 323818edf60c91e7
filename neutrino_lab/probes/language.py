"""The names that a probe can use, for editors and for `help`.

Probes are compiled from their source and never executed, so nothing here does anything.
"""

from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar

_T = TypeVar("_T")

u32 = u64 = s32 = s64 = int
#: `per_lane[u64]` gives a field of a warp-level map one value for each lane.
per_lane = Annotated[_T, "per lane"]

#: The address of the access.
addr: int = 0
#: The bytes that this lane reads or writes.
bytes: int = 0
#: 0 for a load, 1 for a store and 2 for an atomic.
kind: int = 0
#: This instruction's row in `Launch.sites`.
site: int = 0


def Map(
    level: Literal["thread", "warp"] = "thread",
    type: Literal["array"] = "array",
    size: int | None = None,
    cap: int | Literal["dynamic"] = 1,
) -> Callable[[type], Any]:
    """Declare a map, whose `save` keeps up to `cap` records for each thread or warp."""
    return lambda fields: fields


def probe(
    pos: str, level: Literal["thread", "warp"] = "thread", before: bool = False
) -> Callable[[_T], _T]:
    """Run a function before or after the tracepoints of `pos`, which `:` separates."""
    return lambda function: function


def clock() -> Any:
    """The SM's cycle counter."""


def elapsed() -> Any:
    """SM cycles since this warp started."""


def time() -> Any:
    """The GPU-wide timer, in nanoseconds."""


def smid() -> Any:
    """The SM on which this warp started."""


cuid = smid
