"""What a trace knows about a launch besides its records."""

from dataclasses import dataclass, field
from typing import Literal

Dim3 = tuple[int, int, int]
Status = Literal["probed", "skipped", "filtered"]
Route = Literal["ptx", "sass", "cpu"]


@dataclass(frozen=True)
class Device:
    """`properties` holds the driver's device attributes under their lower-case names.

    `clock_khz` is the nominal SM clock. It is None on the CPU executor, where both clocks count
    steps.
    """

    name: str
    index: int
    arch: str
    sm_count: int
    clock_khz: int | None
    properties: dict[str, int] = field(default_factory=dict, compare=False)

    @property
    def capability(self) -> int:
        """Such as 90, for the architecture sm_90."""
        return int(self.arch.removeprefix("sm_"))


@dataclass(frozen=True)
class Site:
    """A probed instruction. `assembly_line` counts from 1 in `KernelCode.assembly`."""

    opcode: str
    function: str
    assembly_line: int
    file: str | None = None
    line: int | None = None
    region: str | None = None


@dataclass(frozen=True, eq=False)
class KernelCode:
    """A probed kernel as it was at its launch. Launches of one kernel share this object.

    `assembly` and `registers` are the original's. `sources` maps each file of the line table
    that could be read to its text. `regions` are the names of its marked regions.
    """

    assembly: str
    sources: dict[str, str]
    sites: tuple[Site, ...]
    registers: int | None
    extra_registers: int | None
    regions: tuple[str, ...] = ()


@dataclass(frozen=True)
class LaunchInfo:
    """One row of `Trace.launches`.

    `reason` says why a launch was not probed and what to do, or what a probed launch leaves out.
    `duration_us` is None where the device's time is unknown, and on the CPU executor, which sets
    `duration_steps`. A CUDA graph has no `grid_dim` or `block_dim`. With a `sample` above 1, only
    one block in that many was recorded: those of `probes.sampling.sampled_blocks`.
    """

    kernel: str
    grid_dim: Dim3 | None
    block_dim: Dim3 | None
    shared_bytes: int
    device: Device
    stream: int
    status: Status
    route: Route | None = None
    reason: str = ""
    duration_us: float | None = None
    duration_steps: int | None = None
    sample: int = 1
