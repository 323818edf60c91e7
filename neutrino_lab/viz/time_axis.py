"""An axis of device time, which names its clock."""

from neutrino_lab.analysis import Frequency
from neutrino_lab.analysis.time_bases import TimeBase
from neutrino_lab.trace.clocks import global_timer, sm_clock
from neutrino_lab.trace.metadata import Route


class TimeAxis:
    """Times are whole ticks of `tick_unit`. The axis shows them in `unit`."""

    def __init__(self, time: TimeBase, route: Route | None, frequency: Frequency) -> None:
        clock = sm_clock(route) if time == "cycles" else global_timer(route)
        self.tick_unit = clock.unit.split()[0]
        self.ticks_per_unit = 1000 if clock.unit == "ns" else 1
        self.unit = "µs" if clock.unit == "ns" else clock.unit
        started = "each warp" if time == "cycles" else "the first warp"
        self.label = f"{clock.name}, {self.unit} since {started} started"
        if time == "timer" and frequency.source != "steps":
            self.label += (
                f" (derived from cycles at the {frequency.source} "
                f"{frequency.cycles_per_tick:.2f} GHz)"
            )

    @property
    def tooltip(self) -> tuple[str, str]:
        return self.unit, "$x{0,0.[000]}" if self.ticks_per_unit > 1 else "$x{0,0}"
