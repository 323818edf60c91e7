"""A picture as plain data, which Bokeh, HoloViews and Matplotlib each draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Interval = tuple[float, float]
#: What the user has chosen in the explorer, such as the tab and the filters.
Choices = Mapping[str, str]

# Each can be told from the others, and from a light or a dark page.
BLUE, ORANGE, GREEN, PURPLE = "#2a84c9", "#e8862d", "#2ea87e", "#9a6fd0"
RED, YELLOW, GREY = "#d9534f", "#d4b12a", "#8a8f98"


@dataclass(frozen=True)
class Axis:
    """Axes of one `name` zoom together if `is_shared`. `rules` are lines across the picture."""

    name: str
    label: str
    limits: Interval
    unit: str = ""
    is_shared: bool = False
    is_log: bool = False
    finest: float | None = None
    ticks: Mapping[float, str] | None = None
    rules: Sequence[float] | None = None


@dataclass(frozen=True)
class Image:
    """Row 0 is the lowest. `bounds` are as a box's corners. Cells below `limits` are clear."""

    name: str
    label: str
    values: NDArray[Any]
    bounds: tuple[float, float, float, float]
    limits: Interval
    is_log: bool = False

    @property
    def log_ticks(self) -> list[int]:
        """Powers of two, as a full warp is 32 accesses."""
        low, high = self.limits
        powers = [1 << bit for bit in range(int(high).bit_length()) if 1 << bit >= low]
        return powers[:: len(powers) // 8 + 1]


@dataclass(frozen=True)
class Shapes:
    """`label` goes in the legend. Each shape may have a tip to hover for, and a pick to click."""

    colour: str = BLUE
    label: str = ""
    alpha: float = 1
    tips: Sequence[str] = ()
    picks: Sequence[Choices] = ()


@dataclass(frozen=True, kw_only=True)
class Lines(Shapes):
    """Each line has rows of x and y."""

    lines: Sequence[NDArray[Any]]
    is_dashed: bool = False


@dataclass(frozen=True, kw_only=True)
class Boxes(Shapes):
    """Rows of left, bottom, right and top. With `is_outlined`, even the thinnest stays visible."""

    corners: NDArray[Any]
    is_outlined: bool = False


@dataclass(frozen=True, kw_only=True)
class Dots(Shapes):
    points: NDArray[Any]


@dataclass(frozen=True, kw_only=True)
class Names(Shapes):
    """Text that starts at each point, in the colour of the page's own."""

    points: NDArray[Any]
    texts: Sequence[str]


Mark = Image | Lines | Boxes | Dots | Names


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    marks: Sequence[Mark]

    @property
    def image(self) -> Image | None:
        return next((mark for mark in self.marks if isinstance(mark, Image)), None)


def corners(left: Any, bottom: Any, right: Any, top: Any) -> NDArray[np.float64]:
    return np.column_stack(np.broadcast_arrays(left, bottom, right, top)).astype(float)


def steps(x: NDArray[Any], y: NDArray[Any]) -> NDArray[np.float64]:
    """A line that holds each `y` until the next `x`, of which there may be one more."""
    xs, ys = np.repeat(x, 2)[1:], np.repeat(y, 2)
    return np.column_stack([xs[: len(ys)], ys[: len(xs)]]).astype(float)


def padded(end: float, start: float = 0) -> Interval:
    """Without a margin, the frame would cover what comes first and last."""
    margin = 0.01 * ((end - start) or 1)
    return start - margin, max(end, start + 100 * margin) + margin
