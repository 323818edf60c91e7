"""One run's launches: filter, instrument, budget and collect them, wherever they run."""

import math
import struct
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from neutrino_lab.engine.arena import Arena, Region
from neutrino_lab.engine.image import Image
from neutrino_lab.engine.instrumenting import Instrumented
from neutrino_lab.engine.ptx.selection import WARP_SIZE
from neutrino_lab.engine.source_map import source_text
from neutrino_lab.errors import NeutrinoError
from neutrino_lab.probes import Probe
from neutrino_lab.probes.layout import CELL_BYTES, CELL_WORDS
from neutrino_lab.probes.sampling import sampled_blocks
from neutrino_lab.trace import Launch
from neutrino_lab.trace.buffers import read_map
from neutrino_lab.trace.metadata import KernelCode, LaunchInfo, Route
from neutrino_lab.trace.names import NameFilter
from neutrino_lab.trace.records import MapRecords
from neutrino_lab.trace.table import MapTable


class Request(Protocol):
    """A launch that is about to happen. The methods raise `NeutrinoError` with the reason."""

    info: LaunchInfo

    def prepare(self, probe: Probe, route: Route | None) -> tuple[Image, Instrumented]: ...

    def arena(self, max_bytes: int | None) -> Arena: ...


@dataclass(eq=False)
class Ticket:
    """A launch on its way into the trace. It is to be probed if it has an `argument`."""

    info: LaunchInfo
    argument: bytes | None = None
    code: KernelCode | None = None
    maps: dict[str, MapRecords | MapTable] = field(default_factory=dict)
    lease: tuple[Arena, Region, Instrumented] | None = None


class Capture:
    def __init__(
        self, probe: Probe, names: NameFilter, max_bytes: int | None, route: Route | None
    ) -> None:
        self._route = route
        self._probe, self._names, self._max_bytes = probe, names, max_bytes
        self._tickets: list[Ticket] = []
        self._codes: dict[Instrumented, KernelCode] = {}
        self.notes: list[str] = []

    def admit(self, request: Request) -> Ticket:
        """Never raises: a launch that cannot be probed runs as it is."""
        ticket = Ticket(request.info)
        self._tickets.append(ticket)
        if not self._names.matches(request.info.kernel):
            ticket.info = replace(ticket.info, status="filtered")
            return ticket
        try:
            self._grant(request, ticket)
        except Exception as error:
            self.abandon(ticket, explain(error))
        return ticket

    def abandon(self, ticket: Ticket, reason: str) -> None:
        """List a launch as skipped, where no probed kernel ran."""
        if ticket.lease:
            arena, region, _ = ticket.lease
            arena.give_back(region)
        self.lose(ticket, reason)

    def lose(self, ticket: Ticket, reason: str) -> None:
        """List a launch as skipped. Its region may hold records, so it is not used again."""
        ticket.info = replace(ticket.info, status="skipped", route=None, reason=reason, sample=1)
        ticket.argument = ticket.lease = None

    def collect(self, ticket: Ticket) -> None:
        """Take the records of a launch that has finished."""
        assert ticket.lease
        arena, region, built = ticket.lease
        plan, memory = region.plan, arena.memory
        control, grows = region.offset + plan.tally_bytes, any(m.grows for m in built.layouts)
        taken = int(memory.read(control, 8).view(np.uint64)[0]) if grows else 0
        nbytes = (plan.heap_start + min(taken, plan.heap_cells)) * CELL_BYTES
        cells = memory.read(control, nbytes).view(np.uint32).reshape(-1, CELL_WORDS)
        tallies = None
        if taken > plan.heap_cells or any(layout.may_exceed_cap for layout in built.layouts):
            row = len(built.layouts) + 1
            tallies = memory.read(region.offset, 8 * row * plan.warps).view(np.int64)
            tallies = tallies.reshape(plan.warps, row)
        blocks = _recorded_blocks(ticket.info)
        ticket.maps = {
            layout.schema.name: read_map(
                layout, blocks, plan, index, cells, None if tallies is None else tallies[:, index]
            )
            for index, layout in enumerate(built.layouts)
        }
        memory.clear(region.offset, plan.tally_bytes + nbytes)
        ticket.lease = None
        arena.give_back(region)

    def launches(self) -> list[Launch]:
        return [self._launch(ticket) for ticket in self._tickets]

    def _launch(self, ticket: Ticket) -> Launch:
        if ticket.maps:
            return Launch(ticket.info, ticket.code, ticket.maps, self._probe.sources)
        if ticket.lease:
            reason = "It was still running when the cell stopped, so its records are lost."
            return Launch(
                replace(ticket.info, status="skipped", route=None, reason=reason, sample=1)
            )
        return Launch(ticket.info)

    def _grant(self, request: Request, ticket: Ticket) -> None:
        image, built = request.prepare(self._probe, self._route)
        if built not in self._codes:
            self._codes[built] = _code(image, built)
        info, arena = (
            replace(ticket.info, sample=self._probe.focus.sample),
            request.arena(self._max_bytes),
        )
        warps_per_block = -(-math.prod(info.block_dim or ()) // WARP_SIZE)
        region = arena.take(built.layouts, _recorded_blocks(info) * warps_per_block)
        tallies, words = arena.memory.address + region.offset, region.plan.arguments()
        control = tallies + region.plan.tally_bytes
        ticket.argument = struct.pack(f"<2Q{len(words)}I", control, tallies, *words)
        ticket.code, ticket.lease = self._codes[built], (arena, region, built)
        reason = " ".join(built.omissions)
        ticket.info = replace(info, status="probed", route=built.route, reason=reason)


def explain(error: Exception) -> str:
    if isinstance(error, NeutrinoError):
        return str(error)
    if isinstance(error, MemoryError):
        return (
            "The host has no memory for its records. Lower --max-bytes, or choose kernels with -k."
        )
    return f"neutrino_lab failed on it ({type(error).__name__}: {error}). Please report this."


def _recorded_blocks(info: LaunchInfo) -> int:
    blocks = math.prod(info.grid_dim or ())
    return blocks if info.sample == 1 else len(sampled_blocks(blocks, info.sample))


def _code(image: Image, built: Instrumented) -> KernelCode:
    sources = {file: text for file in built.files if (text := source_text(image, file))}
    extra = None if built.route == "cpu" else built.extra_registers
    registers = None if extra is None else built.registers - extra
    return KernelCode(
        built.original or image.ptx, sources, built.sites, registers, extra, built.regions
    )
