"""The tensor-core instructions that each warp issues, and their floating-point operations."""

from neutrino_lab.probes import Map, probe
from neutrino_lab.probes import language as nl


@Map(level="warp", cap=1)
class tensorop_count:
    count: nl.u64
    flops: nl.u64


count: nl.u64 = 0
flops: nl.u64 = 0


@probe(pos="tensor_core", level="warp", before=True)
def multiply():
    count += 1
    flops += nl.flops


@probe(pos="kernel", level="warp")
def leave():
    tensorop_count.save(count, flops)
