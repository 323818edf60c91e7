"""What each warp does over time: regions, waits, and asynchronous copies and multiplies."""

from neutrino_lab.probes import Map, probe
from neutrino_lab.probes import language as nl


@Map(level="warp", cap="dynamic")
class warp_timeline:
    clock: nl.u64
    cycles: nl.u32
    site: nl.u32
    mbarrier: nl.u32


entered: nl.u64 = 0
arrived: nl.u64 = 0
issued: nl.u64 = 0
mbarrier: nl.u32 = 0
polling: nl.u32 = 0


@probe(pos="region", level="warp", before=True)
def enter_region():
    entered = nl.clock()


@probe(pos="region", level="warp")
def leave_region():
    warp_timeline.save(nl.elapsed(), nl.clock() - entered, nl.site, 0)


# A loop that polls is one wait, from its first try to the one that passes.
@probe(pos="barrier:wgmma.wait_group:cp.wait_group:cp.wait_all", before=True)
def arrive():
    if polling != nl.site + 1:
        arrived = nl.clock()
        polling = 0


@probe(pos="mbarrier.try_wait:mbarrier.test_wait")
def poll():
    mbarrier = nl.u32(nl.in1)
    polling = nl.site + 1 if nl.out == 0 else 0


@probe(pos="barrier:wgmma.wait_group:cp.wait_group:cp.wait_all", level="warp")
def leave():
    nl.wait()
    if polling == 0:
        warp_timeline.save(nl.elapsed(), nl.clock() - arrived, nl.site, mbarrier)


@probe(pos="cp.bulk.mbarrier", before=True)
def name_mbarrier():
    mbarrier = nl.u32(nl.in3)


@probe(pos="cp.bulk.tensor.mbarrier", before=True)
def name_tensor_mbarrier():
    mbarrier = nl.u32(nl.in2)


@probe(pos="tma:cp.commit_group:ret:exit", level="warp", before=True)
def mark():
    warp_timeline.save(nl.elapsed(), 0, nl.site, mbarrier)


# A save between two wgmmas would make the assembler run them one after the other.
@probe(pos="wgmma.mma_async", level="warp", before=True)
def multiply():
    if issued == 0:
        issued = nl.clock()


@probe(pos="wgmma.commit_group", level="warp")
def commit():
    warp_timeline.save(nl.elapsed(), nl.clock() - issued if issued != 0 else 0, nl.site, 0)


@probe(pos="wgmma.commit_group")
def start_next_group():
    issued = 0
