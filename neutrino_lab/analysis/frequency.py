"""How fast the SMs ran, which converts their cycles to the GPU-wide timer."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.trace import Launch, Warps
from neutrino_lab.trace.records import MapRecords

# Some GPUs' timers tick only once a microsecond, so starts closer than this say too little.
_MIN_SPREAD_NS = 4000
_ENOUGH_WARPS = 1 << 18


class Frequency(NamedTuple):
    """`cycles_per_tick` is in GHz on a GPU, whose timer ticks in nanoseconds."""

    cycles_per_tick: float
    source: Literal["measured", "nominal", "steps"]


def sm_frequency(launch: Launch) -> Frequency:
    """Measure the SM clock against the timer, from the readings of both at each warp's start.

    A GPU boosts and throttles, so its nominal clock is only the fallback, for launches whose
    warps all start at once. On the CPU executor both clocks count the same steps.
    """
    nominal_khz = launch.info.device.clock_khz
    if nominal_khz is None:
        return Frequency(1.0, "steps")
    for records in launch.maps.values():
        if isinstance(records, MapRecords) and (measured := _fit(records.warps)):
            return Frequency(measured, "measured")
    return Frequency(nominal_khz / 1e6, "nominal")


def _fit(warps: Warps) -> float | None:
    # SM clocks are not synchronised, so the fit has one slope and an intercept for each SM.
    step = warps.sm.size // _ENOUGH_WARPS + 1
    sm, clock, time = (a[::step].ravel() for a in (warps.sm, warps.start_clock, warps.start_time))
    cycles, ticks = _centre(clock, sm), _centre(time, sm)
    if ticks.std() < _MIN_SPREAD_NS or cycles @ ticks <= 0:
        return None
    return float(cycles @ cycles / (cycles @ ticks))


def _centre(values: NDArray[np.int64], sm: NDArray[np.int64]) -> NDArray[np.float64]:
    means: NDArray[np.float64] = np.bincount(sm, values) / np.bincount(sm).clip(1)
    return values - means[sm]
