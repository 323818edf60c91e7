"""When each warp takes each branch, which shows its pace through a loop."""

from neutrino_lab.probes import Map, probe
from neutrino_lab.probes import language as nl


@Map(level="warp", cap="dynamic")
class program_progress:
    clock: nl.u64
    site: nl.u32


@probe(pos="branch", level="warp", before=True)
def jump():
    program_progress.save(nl.elapsed(), nl.site)
