"""What a trace knows about a launch besides its records."""

from dataclasses import dataclass, field
from typing import Literal

Dim3 = tuple[int, int, int]
Status = Literal["probed", "skipped", "filtered"]
Route = Literal["ptx", "sass", "cpu", "amd"]
Activity = Literal["kernel", "copy", "memset"]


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
        """Such as 90, for the architecture sm_90. It is 0 for AMD's."""
        return int(self.arch.removeprefix("sm_")) if self.arch.startswith("sm_") else 0

    @property
    def warp_size(self) -> int:
        return 64 if self.arch.startswith("gfx9") else 32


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
class Variant:
    """What tells the compiled forms of one kernel apart. All of it describes the original.

    `code_hash` digests its code, or is empty where that was not read. `local_bytes` is each
    thread's stack frame, which holds its spills.
    `settings` are the compiler's, such as Triton's constants, warps and stages.
    """

    code_hash: str
    registers: int | None
    static_shared_bytes: int
    local_bytes: int
    settings: tuple[tuple[str, str], ...] = ()

    @property
    def settings_text(self) -> str:
        """Such as "BLOCK=128, num_warps=4"."""
        return ", ".join(f"{name}={value}" for name, value in self.settings)


@dataclass(frozen=True)
class Tensor:
    """An array of the user's program at a launch. `strides` count bytes from `address`."""

    name: str
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    itemsize: int


@dataclass(frozen=True)
class Origin:
    """Where in the user's program a launch came from. What is not known is empty.

    `file`, `line` and `code` are the innermost Python line outside libraries. `ranges` are the
    enclosing annotations and NVTX ranges, outermost first.
    """

    file: str = ""
    line: int | None = None
    code: str = ""
    operator: str = ""
    module: str = ""
    input_shapes: tuple[tuple[int, ...], ...] = ()
    ranges: tuple[str, ...] = ()


@dataclass(frozen=True)
class AddressSpace:
    """The memory at a launch whose probes record addresses.

    `allocations` holds the start and size of each piece that the kernel may touch, in order. A
    GPU's driver cannot list them, so there they cover all but what is known to be unallocated.
    """

    tensors: tuple[Tensor, ...] = ()
    allocations: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True)
class LaunchInfo:
    """One row of `Trace.launches`.

    `reason` says why a launch was not probed and what to do, or what a probed launch leaves out.
    `duration_us` is None where the device's time is unknown, and on the CPU executor, which sets
    `duration_steps`. A CUDA graph has no `grid_dim` or `block_dim`. With a `sample` above 1, only
    one block in that many was recorded: those of `probes.sampling.sampled_blocks`.

    `shared_bytes` is the dynamic part. `resident_blocks` is how many blocks the driver fits on an
    SM: of the original, and with the probe. `start_us` counts from the start of the run, and
    `hook_us` is how long the hook held the launch up. A copy or a memset has `nbytes`. A launch
    whose maps were only measured has `map_bytes`.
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
    activity: Activity = "kernel"
    nbytes: int | None = None
    start_us: float | None = None
    hook_us: float = 0.0
    resident_blocks: int | None = None
    probed_resident_blocks: int | None = None
    variant: Variant | None = None
    origin: Origin = Origin()
    address_space: AddressSpace = AddressSpace()
    map_bytes: int | None = None
    #: What its warps lack of `sm`, `start_clock` and `start_time`, in a trace of the original.
    unrecorded: tuple[str, ...] = ()
    rank: int | None = None
    host: str = ""
