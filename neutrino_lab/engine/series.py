"""What the launches of one kernel with one shape share, so that each of them costs little."""

import math
import struct
from dataclasses import dataclass, replace
from typing import Protocol

from neutrino_lab.engine.arena import Arena, Demand, Region
from neutrino_lab.engine.image import Image
from neutrino_lab.engine.instrumenting import Instrumented
from neutrino_lab.engine.ptx.selection import WARP_SIZE
from neutrino_lab.engine.source_map import source_text
from neutrino_lab.probes import Probe
from neutrino_lab.probes.layout import BufferPlan
from neutrino_lab.probes.sampling import sampled_blocks
from neutrino_lab.trace.metadata import KernelCode, LaunchInfo, Route

#: Where most pointers lie. A pair of sizes can too, but its low half is then a small number.
_POINTERS, _SMALL = range(0x5000 << 32, 1 << 48), 1 << 24
_MOST_LIKENESSES = 1024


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
        #: The most bytes that a launch has used, by its likeness.
        self.used_bytes: dict[int, int] = {}
        self._usual = _plan_words(self.demand.plan)

    def argument(self, region: Region) -> bytes:
        """The probed kernel's extra argument."""
        is_usual = region.plan is self.demand.plan
        tally_bytes, words = self._usual if is_usual else _plan_words(region.plan)
        tallies = self.arena.memory.address + region.offset
        return struct.pack("<2Q", tallies + tally_bytes, tallies) + words

    def note_use(self, likeness: int, nbytes: int) -> None:
        if len(self.used_bytes) > _MOST_LIKENESSES:
            self.used_bytes = {}
        self.used_bytes[likeness] = max(nbytes, self.used_bytes.get(likeness, 0))


@dataclass(eq=False, slots=True)
class Series:
    """A hook keeps one for as long as it can make the same `request`."""

    request: Request
    is_chosen: bool
    grant: Grant | None = None


def likeness(arguments: bytes) -> int:
    """A hash of the arguments but for pointers. The rest, such as sizes, decides loops' lengths."""
    whole = len(arguments) // 8 * 8
    words = memoryview(arguments)[:whole].cast("Q")
    kept = [0 if word in _POINTERS and word & 0xFFFFFFFF >= _SMALL else word for word in words]
    return hash((*kept, arguments[whole:]))


def kernel_code(image: Image, built: Instrumented) -> KernelCode:
    sources = {file: text for file in built.files if (text := source_text(image, file))}
    extra = None if built.route == "cpu" else built.extra_registers
    registers = None if extra is None else built.registers - extra
    return KernelCode(
        built.original or image.ptx, sources, built.sites, registers, extra, built.regions
    )


def _plan_words(plan: BufferPlan) -> tuple[int, bytes]:
    words = plan.arguments()
    return plan.tally_bytes, struct.pack(f"<{len(words)}I", *words)
