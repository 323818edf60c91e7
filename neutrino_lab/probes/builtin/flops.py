"""When each warp enters each basic block, which gives its arithmetic by type and over time."""

from neutrino_lab.probes import Map, probe
from neutrino_lab.probes import language as nl


@Map(level="warp", cap="dynamic")
class flops:
    clock: nl.u64
    site: nl.u32
    lanes: nl.u32


@probe(pos="basic_block", level="warp", before=True)
def enter():
    flops.save(nl.elapsed(), nl.site, nl.popcount(nl.active_mask()))
