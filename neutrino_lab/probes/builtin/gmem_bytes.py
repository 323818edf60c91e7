"""The bytes of global memory that each thread moves: itself, and by asynchronous copies."""

from neutrino_lab.probes import Map, probe
from neutrino_lab.probes import language as nl


@Map(level="thread", cap=1)
class gmem_bytes:
    sync_bytes: nl.u64
    async_bytes: nl.u64


sync_bytes: nl.u64 = 0
async_bytes: nl.u64 = 0


@probe(pos="ld.global:st.global:atom.global:red.global", before=True)
def access():
    sync_bytes += nl.bytes


@probe(pos="async_copy", before=True)
def copy():
    async_bytes += nl.bytes


@probe(pos="kernel")
def leave():
    gmem_bytes.save(sync_bytes, async_bytes)
