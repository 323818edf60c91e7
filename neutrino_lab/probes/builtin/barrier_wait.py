"""For each barrier and mbarrier: the cycles that warps wait at it."""

from neutrino_lab.probes import Map, probe
from neutrino_lab.probes import language as nl


@Map(level="warp", type="hash")
class barrier_wait:
    site: nl.key[nl.u32]
    waits: nl.count
    cycles: nl.sum[nl.u64]
    longest: nl.max[nl.u64]


arrived: nl.u64 = 0


@probe(pos="barrier", level="warp", before=True)
def arrive():
    arrived = nl.clock()


@probe(pos="barrier", level="warp")
def leave():
    nl.wait()
    cycles = nl.clock() - arrived
    barrier_wait.save(nl.site, cycles, cycles)
