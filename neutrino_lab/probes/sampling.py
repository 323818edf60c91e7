"""Which blocks a sampled launch records: one from each run of `every` consecutive blocks.

Its place in the run is scrambled, as a fixed one could always fall in the same column of the grid.
"""

import numpy as np
from numpy.typing import NDArray

SCRAMBLER, SCRAMBLE_SHIFT = 2654435761, 8
LARGEST_SAMPLE = 1 << 20


def sampled_blocks(blocks: int, every: int) -> NDArray[np.int64]:
    """Their linear indices, in order. Block 0 is always one. The rows of a map are these blocks."""
    runs = np.arange(-(-blocks // every), dtype=np.int64)
    chosen = runs * every + ((runs * SCRAMBLER & 0xFFFFFFFF) >> SCRAMBLE_SHIFT) % every
    return chosen[chosen < blocks]
