"""A view as a PNG, for notebooks that are read without a kernel."""

import textwrap
from io import BytesIO

import matplotlib.style
from matplotlib.figure import Figure
from PIL import Image

from neutrino_lab.viz.view import RULE_COLOUR, View

_WIDTH, _DPI = 900, 100
_TITLE_COLUMNS = 105
_WANTED_BYTES = 160_000
_STYLE = {
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.edgecolor": RULE_COLOUR,
    "text.parse_math": False,
}


def still_png(view: View, kernel: str) -> bytes:
    # No pyplot, which would show the figure a second time and choose a backend for the user.
    drawn = BytesIO()
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure((_WIDTH / _DPI, (view.height + 40) / _DPI), _DPI, layout="constrained")
        axes = figure.add_subplot()
        lines = [f"{view.title}: {kernel}", *textwrap.wrap(view.caption, _TITLE_COLUMNS)]
        axes.set_title("\n".join(lines), loc="left")
        axes.xaxis.set_major_formatter("{x:,.10g}")
        view.draw(axes)
        figure.savefig(drawn, format="png")
    # With a small enough palette, even a picture of noise stays within the notebook's budget.
    image = Image.open(drawn).convert("RGB")
    for colours in (192, 48, 24):
        image.quantize(colours, Image.Quantize.MAXCOVERAGE).save(png := BytesIO(), "png")
        if png.tell() <= _WANTED_BYTES:
            break
    return png.getvalue()
