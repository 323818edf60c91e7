"""What the explorer needs from a picture."""

from dataclasses import dataclass

from neutrino_lab.viz.chart import Axis, Chart, Choices, Interval, Mark

# What the axes' labels and a colour bar take of a picture's width and height.
MARGIN_WIDTH, MARGIN_HEIGHT = 210, 75


@dataclass(frozen=True)
class Window:
    """The part of a picture that is shown, and its size inside the axes in CSS pixels."""

    x: Interval
    y: Interval
    width: int
    height: int

    @property
    def pixel(self) -> float:
        """Its width, in the units of x."""
        return (self.x[1] - self.x[0]) / self.width


@dataclass(frozen=True)
class Detail:
    """What lies under the pointer, and where a click there leads."""

    text: str
    pick: Choices | None = None


class View:
    """One picture. If it `is_dynamic` its marks depend on the window, but their kinds do not.

    `stamp` stays in the picture when it is saved or passed on. `hint` says what the pointer does.
    """

    title: str
    caption: str
    x: Axis
    y: Axis
    height = 280
    is_dynamic = False
    has_details = False
    stamp = ""
    hint = ""

    def marks(self, window: Window) -> list[Mark]:
        raise NotImplementedError

    def chart(self, window: Window) -> Chart:
        return Chart(self.x, self.y, self.marks(window))

    def detail(self, x: float, y: float) -> Detail | None:
        """For a view that `has_details`: more than its marks' tips could hold."""
        return None

    def whole(self, width: int = 900) -> Window:
        inside = max(width - MARGIN_WIDTH, 100), self.height - MARGIN_HEIGHT
        return Window(self.x.limits, self.y.limits, *inside)

    def text(self) -> str:
        return f"{self.title}: {self.caption}"


class FixedView(View):
    """Its marks are the same in every window."""

    fixed: list[Mark]

    def marks(self, window: Window) -> list[Mark]:
        return self.fixed
