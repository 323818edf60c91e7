"""Reading the headers of streams, which lie `spacing` cells apart."""

from neutrino_lab.probes.layout import CLOCK_BITS
from neutrino_lab.trace.loops.common import Cells, Integers, inlined, stamp_at, value_at

_SPARE_BITS = 64 - CLOCK_BITS


@inlined
def earliest_start(cells: Cells, earliest: Integers, spacing: int) -> int:
    """`earliest` gets the first reading of the SM clock, which may wrap, and of the timer."""
    first, least, time = stamp_at(cells, 0), 0, value_at(cells, 0, 2, 64)
    for header in range(0, len(cells), spacing):
        least = min(least, stamp_at(cells, header) - first << _SPARE_BITS)
        time = min(time, value_at(cells, header, 2, 64))
    earliest[0], earliest[1] = first + (least >> _SPARE_BITS), time
    return 0
