"""Pictures of a launch as HoloViews objects, and the explorer that shows them in a notebook."""

from neutrino_lab.viz.cdf_view import block_cdf
from neutrino_lab.viz.dmat_view import dmat
from neutrino_lab.viz.explorer import Explorer, explore
from neutrino_lab.viz.progress_view import progress

__all__ = ["Explorer", "block_cdf", "dmat", "explore", "progress"]
