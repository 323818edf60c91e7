"""Build and load the probed copy of a function, and check that it can stand in for a launch."""

import math
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial

from neutrino_lab.engine.cuda.calls import LaunchCall
from neutrino_lab.engine.cuda.context import Context
from neutrino_lab.engine.cuda.driver import Driver, DriverError
from neutrino_lab.engine.cuda.vendors import closed_library
from neutrino_lab.engine.demangling import demangle
from neutrino_lab.engine.image import Image
from neutrino_lab.engine.instrumenting import Instrumented, link
from neutrino_lab.engine.ptx import assembler
from neutrino_lab.engine.ptx.building import MOST_REGISTERS, Target
from neutrino_lab.engine.ptx.selection import VARIABLES, WARP_SIZE
from neutrino_lab.errors import InstrumentError
from neutrino_lab.trace.metadata import Device, Variant

SHARED_LIMIT = "MAX_DYNAMIC_SHARED_SIZE_BYTES"
_SETTABLE_ATTRIBUTES = (SHARED_LIMIT, "PREFERRED_SHARED_MEMORY_CARVEOUT")
_CLUSTER_ATTRIBUTES = (
    *("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", "CLUSTER_SCHEDULING_POLICY_PREFERENCE"),
    *("REQUIRED_CLUSTER_WIDTH", "REQUIRED_CLUSTER_HEIGHT", "REQUIRED_CLUSTER_DEPTH"),
)
# An SM splits its registers among four schedulers, and gives them out eight at a time.
_SCHEDULERS, _REGISTER_UNIT = 4, 8


class Original:
    """A function that the program launches. The runtime passes a CUkernel, others a CUfunction."""

    def __init__(self, driver: Driver, handle: int) -> None:
        self._driver, self._handle = driver, handle
        try:
            self.symbol, self.library = driver.cuFuncGetName(handle).decode(), 0
        except DriverError:
            self.symbol = driver.cuKernelGetName(handle).decode()
            self.library = driver.handle("cuKernelGetLibrary", handle)
        self.name = demangle(self.symbol)
        self.vendor = closed_library(self.name)
        self.image: Image | None = None
        self.settings: tuple[tuple[str, str], ...] = ()
        self.present_paths: dict[str, str] = {}
        #: The reason for a failure is kept too, so that it costs time only once.
        self.built: dict[Target, Instrumented | str] = {}
        self.substitutes: dict[Instrumented, Substitute] = {}

    @cached_property
    def function(self) -> int:
        return (
            self._driver.handle("cuKernelGetFunction", self._handle)
            if self.library
            else self._handle
        )

    @cached_property
    def module(self) -> int:
        return self._driver.handle("cuFuncGetModule", self.function)

    @cached_property
    def parameters(self) -> list[tuple[int, int]]:
        return self._driver.parameters(self.function)

    @cached_property
    def registers(self) -> int:
        return self._driver.attribute(self.function, "NUM_REGS")

    @cached_property
    def offsets(self) -> list[int]:
        return [offset for offset, _ in self.parameters]

    @cached_property
    def variant(self) -> Variant:
        """Without the hash of its code, which is slow to find."""
        sizes = ("SHARED_SIZE_BYTES", "LOCAL_SIZE_BYTES")
        shared, local = (self._driver.attribute(self.function, name) for name in sizes)
        return Variant("", self.registers, shared, local, self.settings)

    def validate(self, image: Image) -> None:
        running = image.machine_code
        if not (
            running
            and running.has_function(self.symbol)
            and running.registers(self.symbol) == self.registers
            and running.parameter_offsets(self.symbol) == self.offsets
        ):
            raise InstrumentError(
                "The code found for it does not match what the driver reports. Please report this."
            )


class Fit:
    """How many blocks of a launch must stay resident on an SM, and the registers that allows."""

    def __init__(self, context: Context, original: Original, call: LaunchCall) -> None:
        driver, device = context.driver, context.device
        blocks, threads = math.prod(call.grid), math.prod(call.block)
        resident = resident_blocks(driver, original.function, call)
        if not (resident and blocks):
            raise InstrumentError("Its launch shape is not valid. Fix the launch.")
        self._shared_by = (
            -(-blocks // device.sm_count) if blocks <= resident * device.sm_count else 1
        )
        self._is_together = call.has_clusters or call.is_cooperative
        most = max(original.registers, _most_registers(device, threads, resident))
        self._resident = resident
        self.target = Target(
            device.capability,
            assembler.usable(driver.cuDriverGetVersion() // 1000),
            threads % WARP_SIZE == 0,
            most,
            most if self._is_together else max(most, _most_registers(device, threads, 1)),
            self._shared_by > 1,
            has_flat_blocks=threads == call.block[0],
            has_flat_grid=blocks == call.grid[0],
            row_lanes=WARP_SIZE
            if threads == call.block[0] or WARP_SIZE % call.block[0]
            else call.block[0],
        )

    def needed_blocks(self, *, polls: bool) -> int:
        """Blocks that are all resident may wait for each other, even in an ordinary launch."""
        return self._resident if self._is_together else self._shared_by if polls else 1


def resident_blocks(driver: Driver, function: int, call: LaunchCall) -> int:
    """On one SM. It is 0 where the launch would fail."""
    threads = math.prod(call.block)
    with suppress(DriverError):
        if 0 < threads <= driver.attribute(function, "MAX_THREADS_PER_BLOCK"):
            name = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
            return driver.handle(name, function, threads, call.shared_bytes)
    return 0


class Substitute:
    def __init__(
        self,
        context: Context,
        original: Original,
        built: Instrumented,
        ensure_idle: Callable[[], None],
    ) -> None:
        driver = self._driver = context.driver
        self._original, self.built = original, built
        has_clusters = context.device.properties.get("cluster_launch")
        self._attributes = (*_SETTABLE_ATTRIBUTES, *(_CLUSTER_ATTRIBUTES if has_clusters else ()))
        found = [self._variable(each.name, each.has_default) for each in built.variables]
        pairs = list(zip(built.variables, found, strict=True))
        linked = {
            each.name: source[0] for each, source in pairs if source and each.space == "global"
        }
        assert original.image
        binary = partial(link, original.image, built, linked)
        module = context.module((built, *found), binary, ensure_idle)
        self.function = driver.handle("cuModuleGetFunction", module, built.kernel.encode())
        if driver.parameters(self.function)[:-1] != original.parameters:
            raise InstrumentError("Its probed copy has other parameters. Please report this.")

        self._constants = [
            (int(driver.cuModuleGetGlobal(module, variable.name.encode())[0]), *source)
            for variable, source in pairs
            if variable.space == "const" and source
        ]
        addresses = [
            source
            for variable, source in pairs
            if variable.space == "global" and built.route == "ptx"
        ]
        self._table = [(8 * index, source[0]) for index, source in enumerate(addresses) if source]
        self.has_variables = bool(self._constants or self._table)
        if self._table:
            self._table_address = int(driver.cuModuleGetGlobal(module, VARIABLES.encode())[0])

    def adapt(self, fit: Fit, call: LaunchCall) -> int:
        """Give it the original's attributes. Returns how many of its blocks fit on an SM."""
        driver = self._driver
        for name in self._attributes:
            value = driver.attribute(self._original.function, name)
            own = driver.attribute(self.function, name)
            # Launches of other shapes share it, so its limit never falls.
            if value > own or (value != own and name != SHARED_LIMIT):
                driver.set_attribute(self.function, name, value)
        resident = resident_blocks(driver, self.function, call)
        if resident < fit.needed_blocks(polls=self.built.polls):
            raise InstrumentError(
                f"With the probe it needs {self.built.registers} registers, and its blocks would "
                "no longer fit on the GPU together. Use smaller blocks or a lighter probe."
            )
        return resident

    def copy_variables(self, stream: int) -> None:
        """The original's can change between launches."""
        driver = self._driver
        for destination, source, nbytes in self._constants:
            driver.cuMemcpyDtoDAsync(destination, source, nbytes, stream)
        for offset, address in self._table:
            for half, word in enumerate(struct.unpack("<2I", struct.pack("<Q", address))):
                driver.cuMemsetD32Async(self._table_address + offset + 4 * half, word, 1, stream)

    def _variable(self, name: str, has_default: bool) -> tuple[int, int] | None:
        try:
            address, nbytes = self._driver.cuModuleGetGlobal(self._original.module, name.encode())
        except DriverError:
            # What the original does not expose, such as a string, nothing else can have changed.
            if has_default:
                return None
            raise InstrumentError(
                f"Its variable {name} cannot be shared with a probed copy. Make it a __device__ "
                "variable at file scope."
            ) from None
        return int(address), nbytes


def _most_registers(device: Device, threads: int, blocks: int) -> int:
    warps = -(-blocks * -(-threads // WARP_SIZE) // _SCHEDULERS)
    registers = device.properties["max_registers_per_multiprocessor"] // _SCHEDULERS
    return min(MOST_REGISTERS, registers // (warps * WARP_SIZE * _REGISTER_UNIT) * _REGISTER_UNIT)
