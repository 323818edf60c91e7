"""What the launches of one kernel with one shape share, so that each of them costs little."""

import math
import struct
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.engine.arena import Arena, Demand, Region
from neutrino_lab.engine.image import Image
from neutrino_lab.engine.instrumenting import Instrumented
from neutrino_lab.engine.ptx.selection import WARP_SIZE
from neutrino_lab.engine.source_map import source_text
from neutrino_lab.probes import Probe
from neutrino_lab.probes.layout import CELL_WORDS, BufferPlan
from neutrino_lab.probes.sampling import sampled_blocks
from neutrino_lab.trace.buffers import read_map
from neutrino_lab.trace.launch import Map
from neutrino_lab.trace.metadata import KernelCode, LaunchInfo, Route

Bytes = NDArray[np.uint8]


class Request(Protocol):
    """A launch that is about to happen. The methods raise `NeutrinoError` with the reason."""

    #: `prepare` may add to it.
    info: LaunchInfo

    def prepare(self, probe: Probe, route: Route | None) -> tuple[Image, Instrumented]: ...

    def arena(self, max_bytes: int | None) -> Arena: ...

    def arguments(self) -> bytes:
        """As the kernel sees them. Empty where they are not known."""
        return b""

    def allocations(self) -> tuple[tuple[int, int], ...]:
        """As `AddressSpace` has them."""
        return ()


class Grant:
    """A probed kernel, ready for launches of one shape."""

    def __init__(
        self, info: LaunchInfo, probe: Probe, built: Instrumented, code: KernelCode, arena: Arena
    ) -> None:
        self.probe, self.layouts, self.code, self.arena = probe, built.layouts, code, arena
        sample, reason = probe.focus.sample, " ".join(built.omissions)
        self.info = replace(info, status="probed", route=built.route, reason=reason, sample=sample)
        blocks = math.prod(info.grid_dim or ())
        self.blocks = blocks if sample == 1 else len(sampled_blocks(blocks, sample))
        warps_per_block = -(-math.prod(info.block_dim or ()) // WARP_SIZE)
        self.demand = Demand(built.layouts, self.blocks * warps_per_block)
        self.needs_tallies = any(layout.may_exceed_cap for layout in built.layouts)
        self.has_only_arrays = all(layout.schema.type == "array" for layout in built.layouts)
        self._usual = _plan_words(self.demand.plan)

    def argument(self, region: Region) -> bytes:
        """The probed kernel's extra argument."""
        is_usual = region.plan is self.demand.plan
        tally_bytes, words = self._usual if is_usual else _plan_words(region.plan)
        tallies = self.arena.memory.address + region.offset
        return struct.pack("<2Q", tallies + tally_bytes, tallies) + words

    def maps(self, plan: BufferPlan, data: Bytes, tallies: Bytes | None) -> dict[str, Map]:
        """`data` starts at the control cell."""
        cells, row = data.view(np.uint32).reshape(-1, CELL_WORDS), len(self.layouts) + 1
        counts = None if tallies is None else tallies[: 8 * row * plan.warps].view(np.int64)
        return {
            layout.schema.name: read_map(
                layout, self.blocks, plan, n, cells, None if counts is None else counts[n::row]
            )
            for n, layout in enumerate(self.layouts)
        }

    def fixed_maps(self, region: Bytes) -> dict[str, Map]:
        """From a copy of the whole region of a launch whose maps do not grow."""
        plan = self.demand.plan
        control = plan.tally_bytes
        return self.maps(plan, region[control:], region[:control] if self.needs_tallies else None)


@dataclass(eq=False, slots=True)
class Series:
    """A hook keeps one for as long as it can make the same `request`."""

    request: Request
    is_chosen: bool
    grant: Grant | None = None


def kernel_code(image: Image, built: Instrumented) -> KernelCode:
    present = image.present_path
    sources = {present(file): text for file in built.files if (text := source_text(image, file))}
    sites = tuple(
        replace(site, file=present(site.file))
        if site.file and site.file != present(site.file)
        else site
        for site in built.sites
    )
    extra = None if built.route == "cpu" else built.extra_registers
    registers = None if extra is None else built.registers - extra
    return KernelCode(built.original or image.ptx, sources, sites, registers, extra, built.regions)


def _plan_words(plan: BufferPlan) -> tuple[int, bytes]:
    words = plan.arguments()
    return plan.tally_bytes, struct.pack(f"<{len(words)}I", *words)
