"""Analyses: a Launch in, arrays and DataFrames out. Each is a function per batch and a merge."""

from neutrino_lab.analysis.access_counting import AccessFilter
from neutrino_lab.analysis.access_index import Accesses, accesses
from neutrino_lab.analysis.address_axis import AddressAxis
from neutrino_lab.analysis.batching import map_batches, merge_batches
from neutrino_lab.analysis.blocks import block_times
from neutrino_lab.analysis.cache import cache
from neutrino_lab.analysis.coalescing import bank_conflicts, coalescing
from neutrino_lab.analysis.compare import compare
from neutrino_lab.analysis.divergence import divergence
from neutrino_lab.analysis.field_spread import field_spread
from neutrino_lab.analysis.findings import findings
from neutrino_lab.analysis.frequency import Frequency, sm_frequency
from neutrino_lab.analysis.hazards import hazards
from neutrino_lab.analysis.occupancy import occupancy
from neutrino_lab.analysis.progress import progress
from neutrino_lab.analysis.ranking import ranking
from neutrino_lab.analysis.roofline import roofline
from neutrino_lab.analysis.scheduling import scheduling
from neutrino_lab.analysis.site_figures import site_figures
from neutrino_lab.analysis.stream_spans import stream_spans
from neutrino_lab.analysis.tensor_cores import tensor_cores
from neutrino_lab.analysis.tensor_index import locate
from neutrino_lab.analysis.tensors import tensors
from neutrino_lab.analysis.throughput import throughput
from neutrino_lab.analysis.totals import totals
from neutrino_lab.analysis.warp_spans import warp_spans

__all__ = [
    "AccessFilter",
    "Accesses",
    "AddressAxis",
    "Frequency",
    "accesses",
    "bank_conflicts",
    "block_times",
    "cache",
    "coalescing",
    "compare",
    "divergence",
    "field_spread",
    "findings",
    "hazards",
    "locate",
    "map_batches",
    "merge_batches",
    "occupancy",
    "progress",
    "ranking",
    "roofline",
    "scheduling",
    "site_figures",
    "sm_frequency",
    "stream_spans",
    "tensor_cores",
    "tensors",
    "throughput",
    "totals",
    "warp_spans",
]
