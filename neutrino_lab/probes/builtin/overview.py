"""What findings need, in one pass: each block's time, and a sample of accesses and branches."""

from neutrino_lab.probes import Map, probe
from neutrino_lab.probes import language as nl


@Map(level="warp", cap="dynamic")
class overview:
    site: nl.u32
    kind: nl.u32
    is_shared: nl.u32
    weight: nl.u32
    addr: nl.per_lane[nl.u64]
    nbytes: nl.per_lane[nl.u32]


@Map(level="warp", type="hash")
class overview_code:
    site: nl.key[nl.u32]
    instructions: nl.key[nl.u32]
    executions: nl.sum[nl.u32]
    lanes: nl.sum[nl.u32]
    splits: nl.sum[nl.u32]


warp: nl.u32 = 0
weight: nl.u32 = 0


@probe(pos="kernel", level="warp", before=True)
def enter():
    warp = nl.block() * 32 + nl.warp()


# An event is kept once in `weight` times, which rises with the block's index and the warp's age.
# So the records grow only with the logarithms of both, and a small launch is recorded whole.
@probe(
    pos="global:shared:ld.local:st.local:bra:basic_block",
    level="warp",
    before=True,
    predicated=False,
)
def draw():
    age = nl.u32(nl.elapsed())
    odds = nl.u32(min(nl.u32((warp >> 11) + 1) * nl.u32((age >> 14) + 1), 1 << 24))
    mixed = nl.u32((age + warp * 0x1F3D5B79) * 0x85EBCA6B)
    luck = nl.u32((mixed ^ mixed >> 15) * 0x9E3779B1)
    weight = odds if (luck * odds) >> 32 == 0 else 0


@probe(pos="global", level="warp", before=True)
def global_access():
    if weight:
        overview.save(nl.site, nl.kind, 0, weight, nl.addr, nl.bytes)


@probe(pos="shared", level="warp", before=True)
def shared_access():
    if weight:
        overview.save(nl.site, nl.kind, 1, weight, nl.addr, nl.bytes)


@probe(pos="ld.local:st.local", level="warp", before=True)
def local_access():
    lanes = nl.popcount(nl.active_mask())
    if weight:
        overview_code.save(nl.site, 0, weight, weight * lanes, 0)


@probe(pos="bra", level="warp", before=True, predicated=False)
def branch():
    lanes = nl.active_mask()
    splits = 0 < nl.ballot(nl.predicate) < lanes
    if weight:
        overview_code.save(nl.site, 0, weight, weight * nl.popcount(lanes), weight * splits)


@probe(pos="basic_block", level="warp", before=True)
def basic_block():
    lanes = nl.popcount(nl.active_mask())
    if weight:
        overview_code.save(nl.site, nl.instructions, weight, weight * lanes, 0)
