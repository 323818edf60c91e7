"""Traces: launches, their records, views of them, and storage.

pandas, xarray, Dask, Numba and the codecs are imported on first use, as profiling needs none.
"""

from neutrino_lab.trace.batch import Batch, Warps
from neutrino_lab.trace.launch import Launch
from neutrino_lab.trace.opening import example, open
from neutrino_lab.trace.run import Run
from neutrino_lab.trace.trace import Trace

__all__ = ["Batch", "Launch", "Run", "Trace", "Warps", "example", "open"]
