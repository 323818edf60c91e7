"""When each warp started, how many cycles it ran, and on which SM."""

from neutrino_lab.probes import Map, probe
from neutrino_lab.probes import language as nl


@Map(level="warp", cap=1)
class block_sched:
    start: nl.u64
    elapsed: nl.u64
    cuid: nl.u32


start: nl.u64 = 0


@probe(pos="kernel", level="warp", before=True)
def enter():
    start = nl.clock()


@probe(pos="kernel", level="warp")
def leave():
    block_sched.save(start, nl.clock() - start, nl.cuid())
