"""For each region that comments mark in the source: the cycles that warps spend in it."""

from neutrino_lab.probes import Map, probe
from neutrino_lab.probes import language as nl


@Map(level="warp", type="hash")
class regions:
    region: nl.key[nl.u32]
    cycles: nl.sum[nl.u64]
    instructions: nl.sum[nl.u32]


entered: nl.u64 = 0


@probe(pos="region", level="warp", before=True)
def enter():
    entered = nl.clock()


@probe(pos="region", level="warp")
def leave():
    regions.save(nl.region, nl.clock() - entered, nl.instructions)
