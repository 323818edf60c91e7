"""Large synthetic launches with the maps of every analysis, and the analyses to run on them."""

from dataclasses import replace

import numpy as np

from neutrino_lab import analysis
from neutrino_lab.probes.layout import Origin, Source
from neutrino_lab.probes.loading import load_probe
from neutrino_lab.trace import Launch
from neutrino_lab.trace.metadata import AddressSpace, Site, Tensor
from neutrino_lab.trace.records import MapRecords, Streams
from neutrino_lab.trace.table import MapTable
from tests.trace import synthetic
from tests.trace.synthetic import MATRICES, access, block_sched_launch, dmat_launch, tiled_launch

ANALYSES = {
    name: getattr(analysis, name)
    for name in (
        *("tensors", "scheduling", "throughput", "coalescing", "bank_conflicts", "divergence"),
        *("occupancy", "tensor_cores", "cache", "roofline", "hazards", "findings", "compare"),
    )
}
WARPS = 8
_ASSEMBLY = """.version 8.0 .target sm_80 .address_size 64 .entry tiled() { .reg .b32 a;
fma.rn.f32 a, a, a, a;
mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {a, a, a, a}, {a, a, a, a}, {a, a}, {a, a, a, a};
ret; }"""
_SITES = (*synthetic.CODE.sites, Site("basic_block", "tiled", 2), Site("bra", "tiled", 4))


def large_launch(blocks, steps=255, dmat=None, smem_access=None):
    """A tiled matmul. By default, `smem_access` and `flops` are other readings of its `dmat`."""
    tiled = tiled_launch(blocks, WARPS, steps)
    records = tiled.maps["dmat"]
    constants = (Source(Origin.CONSTANT, offset=value) for value in (4, 32))
    entry = (Source(Origin.STAMP), *constants)
    forms = [replace(form, sources=entry if form.sources else ()) for form in records.layout.forms]
    warps, (divergence,) = records.warps, load_probe("divergence").maps
    branch = {field.name: np.uint64([5]) for field in divergence.fields}
    maps = {
        "dmat": dmat or records,
        "smem_access": _reread(
            smem_access or records, schema=replace(records.schema, name="smem_access")
        ),
        "flops": _reread(records, schema=load_probe("flops").maps[0], forms=tuple(forms)),
        "block_sched": block_sched_launch(warps.start_clock, 800 * steps, warps.sm).maps[
            "block_sched"
        ],
        "divergence": MapTable(divergence, branch, 0),
    }
    tensors = [
        Tensor(name, address, (1 << 14, 1 << 15), (1 << 17, 4), "float32", 4)
        for name, address in zip("abc", MATRICES, strict=True)
    ]
    space = AddressSpace(tuple(tensors), tuple((address, 1 << 31) for address in MATRICES))
    code = replace(tiled.code, assembly=_ASSEMBLY, sites=_SITES)
    return Launch(replace(tiled.info, address_space=space), code, maps, dict.fromkeys(maps, ""))


def gathers(blocks, events=511):
    """A `dmat` map whose loads all have scattered lanes, and take 224 bytes each."""
    places = MATRICES[0] + 4 * np.random.default_rng(0).integers(1 << 24, size=(WARPS, events, 32))
    block = [[access(9 * i, lanes) for i, lanes in enumerate(warp)] for warp in places.tolist()]
    records = dmat_launch([block]).maps["dmat"]
    one = records.streams
    counts = (np.tile(each, blocks) for each in (one.cell_count, one.event_count, one.dropped))
    streams = Streams(np.tile(one.cells, (blocks, 1)), *counts)
    return MapRecords(records.layout, (blocks, WARPS), lambda: streams)


def padded(records, cells):
    """The same events of `tiled_launch` in larger records, for a trace that is large but quick."""
    streams, warps = records.streams, len(records.streams.cell_count)
    old = streams.cells.reshape(warps, -1, 4)
    new = np.zeros((warps, 3 + (old.shape[1] - 3) * cells, 4), np.uint32)
    new[:, :3], new[:, 3::cells] = old[:, :3], old[:, 3:]
    streams = replace(streams, cells=new.reshape(-1, 4), cell_count=np.full(warps, new.shape[1]))
    forms = tuple(replace(f, cells=cells) if f.sources else f for f in records.layout.forms)
    return MapRecords(replace(records.layout, forms=forms), records.shape, lambda: streams)


def _reread(records, **changes):
    return MapRecords(replace(records.layout, **changes), records.shape, lambda: records.streams)
