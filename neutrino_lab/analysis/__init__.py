"""Analyses: a Launch in, arrays and DataFrames out. Each is a function per batch and a merge."""

from neutrino_lab.analysis.accesses import PageAccesses, page_accesses
from neutrino_lab.analysis.address_axis import AddressAxis
from neutrino_lab.analysis.batching import map_batches, merge_batches
from neutrino_lab.analysis.blocks import block_times
from neutrino_lab.analysis.frequency import Frequency, sm_frequency
from neutrino_lab.analysis.progress import progress
from neutrino_lab.analysis.ranking import ranking
from neutrino_lab.analysis.totals import totals

__all__ = [
    "AddressAxis",
    "Frequency",
    "PageAccesses",
    "block_times",
    "map_batches",
    "merge_batches",
    "page_accesses",
    "progress",
    "ranking",
    "sm_frequency",
    "totals",
]
