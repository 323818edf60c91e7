"""Colours for amounts. More stands out more, and even the least does not vanish."""

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

LIGHT = [to_hex(colour) for colour in colormaps["YlGnBu"](np.linspace(0.36, 1, 96))]
DARK = [to_hex(colour) for colour in colormaps["viridis"](np.linspace(0.28, 1, 96))]
