"""For each basic block: the PTX instructions that warps and threads run, predicated off or not."""

from neutrino_lab.probes import Map, probe
from neutrino_lab.probes import language as nl


@Map(level="warp", type="hash")
class inst_count:
    site: nl.key[nl.u32]
    warp_instructions: nl.sum[nl.u32]
    thread_instructions: nl.sum[nl.u32]


@probe(pos="basic_block", level="warp", before=True)
def enter():
    inst_count.save(nl.site, nl.instructions, nl.instructions * nl.popcount(nl.active_mask()))
