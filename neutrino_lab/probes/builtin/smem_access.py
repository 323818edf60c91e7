"""Every access to shared memory: when, by which instruction, and each lane's offset."""

from neutrino_lab.probes import Map, probe
from neutrino_lab.probes import language as nl


@Map(level="warp", cap="dynamic")
class smem_access:
    clock: nl.u64
    site: nl.u32
    kind: nl.u32
    addr: nl.per_lane[nl.u32]
    nbytes: nl.per_lane[nl.u32]


@probe(pos="shared", level="warp", before=True)
def access():
    smem_access.save(nl.elapsed(), nl.site, nl.kind, nl.addr, nl.bytes)
