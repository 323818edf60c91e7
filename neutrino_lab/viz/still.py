"""A view as a PNG, for notebooks that are read without a kernel."""

from io import BytesIO

import matplotlib.style
from matplotlib.figure import Figure
from PIL import Image

from neutrino_lab.viz.view import RULE_COLOUR, View

_WIDTH, _DPI = 900, 100
_STYLE = {
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.edgecolor": RULE_COLOUR,
    "text.parse_math": False,
}


def still_png(view: View, kernel: str) -> bytes:
    # No pyplot, which would show the figure a second time and choose a backend for the user.
    drawn, png = BytesIO(), BytesIO()
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure((_WIDTH / _DPI, (view.height + 40) / _DPI), _DPI, layout="constrained")
        axes = figure.add_subplot()
        axes.set_title(f"{view.title}: {kernel}\n{view.caption}", loc="left")
        axes.xaxis.set_major_formatter("{x:,.10g}")
        view.draw(axes)
        figure.savefig(drawn, format="png")
    # With a palette, even a picture of noise stays within the notebook's budget.
    Image.open(drawn).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(png, "png")
    return png.getvalue()
