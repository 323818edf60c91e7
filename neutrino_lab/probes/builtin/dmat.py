"""Every access to global memory: when, by which instruction, and each lane's address."""

from neutrino_lab.probes import Map, probe
from neutrino_lab.probes import language as nl


@Map(level="warp", cap="dynamic")
class dmat:
    clock: nl.u64
    site: nl.u32
    kind: nl.u32
    addr: nl.per_lane[nl.u64]
    nbytes: nl.per_lane[nl.u32]
    rows: nl.u32
    pitch: nl.u64


@probe(pos="global", level="warp", before=True)
def access():
    dmat.save(nl.elapsed(), nl.site, nl.kind, nl.addr, nl.bytes, nl.rows, nl.pitch)
