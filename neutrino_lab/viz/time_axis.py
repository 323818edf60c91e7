"""An axis of device time, which names its clock."""

from neutrino_lab.analysis import sm_frequency
from neutrino_lab.analysis.time_bases import TimeBase
from neutrino_lab.errors import TraceError
from neutrino_lab.trace import Launch
from neutrino_lab.trace.clocks import global_timer, sm_clock
from neutrino_lab.viz.chart import Axis, padded


class TimeAxis:
    """Times are whole ticks of `tick_unit`. The axis shows them in `unit`."""

    def __init__(self, launch: Launch, time: TimeBase) -> None:
        if time == "timer" and "start_time" in launch.info.unrecorded:
            raise TraceError("This view needs the global timer, which this trace did not record.")
        clock = sm_clock(launch.route) if time == "cycles" else global_timer(launch.route)
        self.time, self.tick_unit = time, clock.unit.split()[0]
        self.ticks_per_unit = 1000 if clock.unit == "ns" else 1
        self.unit = "µs" if clock.unit == "ns" else clock.unit
        started = "each warp" if time == "cycles" else "the first warp"
        self.label = f"{clock.name}, {self.unit} since {started} started"
        if time == "timer" and (frequency := sm_frequency(launch)).source != "steps":
            self.label += (
                f" (derived from cycles at the {frequency.source} "
                f"{frequency.cycles_per_tick:.2f} GHz)"
            )

    def axis(self, end: float) -> Axis:
        """`end` is in ticks."""
        limits = padded(max(end, 1) / self.ticks_per_unit)
        return Axis(self.time, self.label, limits, self.unit, True, finest=1 / self.ticks_per_unit)
