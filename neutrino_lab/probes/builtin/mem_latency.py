"""For each load of global memory: the cycles until its value arrives. Loads no longer overlap."""

from neutrino_lab.probes import Map, probe
from neutrino_lab.probes import language as nl


@Map(level="warp", type="hash")
class mem_latency:
    site: nl.key[nl.u32]
    loads: nl.count
    cycles: nl.sum[nl.u64]
    fastest: nl.min[nl.u64]
    slowest: nl.max[nl.u64]
    latency: nl.histogram[nl.u64]


issued: nl.u64 = 0


@probe(pos="ld.global", level="warp", before=True)
def issue():
    issued = nl.clock()


@probe(pos="ld.global", level="warp")
def arrive():
    nl.wait()
    cycles = nl.clock() - issued
    mem_latency.save(nl.site, cycles, cycles, cycles, cycles)
