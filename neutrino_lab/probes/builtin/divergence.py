"""For each branch: how often warps reach it, with how many lanes, and how often they split."""

from neutrino_lab.probes import Map, probe
from neutrino_lab.probes import language as nl


@Map(level="warp", type="hash")
class divergence:
    site: nl.key[nl.u32]
    executions: nl.count
    splits: nl.sum[nl.u32]
    lanes: nl.sum[nl.u32]
    lanes_taken: nl.sum[nl.u32]


@probe(pos="bra", level="warp", before=True, predicated=False)
def branch():
    lanes = nl.popcount(nl.active_mask())
    taken = nl.popcount(nl.ballot(nl.predicate))
    divergence.save(nl.site, 0 < taken < lanes, lanes, taken)
