"""The names of the two clocks, for every attribute, table and axis."""

from dataclasses import dataclass

from neutrino_lab.trace.metadata import Route

STEPS = "steps (CPU executor)"


@dataclass(frozen=True)
class Clock:
    name: str
    unit: str

    @property
    def label(self) -> str:
        """The title of an axis, such as "SM clock, cycles"."""
        return f"{self.name}, {self.unit}"


def sm_clock(route: Route | None) -> Clock:
    """Each SM's own counter. SMs are not synchronised with each other."""
    return Clock("SM clock", STEPS if route == "cpu" else "cycles")


def global_timer(route: Route | None) -> Clock:
    """The timer that all SMs share."""
    return Clock("Global timer", STEPS if route == "cpu" else "ns")
