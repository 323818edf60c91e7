"""Run a kernel on the CPU executor, with the probes of the running profile."""

import math
import time
from contextlib import closing
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.engine import cpu, whole_process
from neutrino_lab.engine.arena import Arena
from neutrino_lab.engine.cpu.schedule import BLOCKS_PER_SM, WARPS_PER_SM
from neutrino_lab.engine.demangling import demangle
from neutrino_lab.engine.image import Image
from neutrino_lab.engine.instrumenting import Instrumented, build_unassembled
from neutrino_lab.engine.kernel.arguments import Arguments, DeviceArray
from neutrino_lab.engine.kernel.compiled import Compiled
from neutrino_lab.engine.origins.staging import Staged, staging
from neutrino_lab.engine.profiling import running_capture
from neutrino_lab.engine.ptx.selection import VARIABLES, WARP_SIZE
from neutrino_lab.engine.series import Request
from neutrino_lab.engine.variants import code_hash
from neutrino_lab.errors import InstrumentError, KernelError
from neutrino_lab.probes import Probe
from neutrino_lab.trace.metadata import Device, LaunchInfo, Route, Variant

PLACE = "the CPU executor"
_CAPABILITY = 80
_LIMITS = {
    "multiprocessor_count": cpu.SM_COUNT,
    "warp_size": WARP_SIZE,
    "max_threads_per_multiprocessor": WARPS_PER_SM * WARP_SIZE,
    "max_blocks_per_multiprocessor": BLOCKS_PER_SM,
}
_DEVICE = Device("CPU executor", 0, f"sm_{_CAPABILITY}", cpu.SM_COUNT, None, _LIMITS)
_DEFAULT_BYTES = 1 << 30
_QUIET_SECONDS = 1.0


class _Programs:
    """The decoded kernels of one image, which share its variables."""

    def __init__(self) -> None:
        self.originals: dict[str, cpu.Program] = {}
        self.probed: dict[tuple[str, Probe, bool], tuple[Instrumented, cpu.Program]] = {}


_programs: WeakKeyDictionary[Image, _Programs] = WeakKeyDictionary()


def capability(arrays: list[DeviceArray]) -> int:
    return _CAPABILITY


def _load(compiled: Compiled) -> cpu.Program:
    originals = _programs.setdefault(compiled.image, _Programs()).originals
    if compiled.symbol not in originals:
        first = next(iter(originals.values()), None)
        originals[compiled.symbol] = cpu.Program(compiled.image.ptx, compiled.symbol, shares=first)
    return originals[compiled.symbol]


def launch(compiled: Compiled, shape: cpu.Shape, arguments: Arguments) -> None:
    for parameter, _ in arguments.device_arrays:
        raise KernelError(
            f"The {parameter} is on a GPU, and the kernel on the CPU executor. Pass a NumPy array."
        )
    program, memory = _load(compiled), cpu.Memory()
    values = arguments.place(lambda span: memory.map(span.data, span.name))
    whole_process.start()
    name, capture = demangle(compiled.symbol), running_capture()
    request = _Request(compiled, _info(name, compiled, shape), memory)
    with staging(Staged(arguments.copies, compiled.settings)):
        ticket = capture and capture.admit(capture.series(request))
    if ticket and ticket.argument:
        program, values = request.program, [*values, ticket.argument]
    try:
        with closing(_Progress(name)) as progress:
            steps = program.run(
                memory, shape.grid, shape.block, values, shape.shared_bytes, progress
            )
    except BaseException as error:
        if ticket:
            ticket.skip(f"It did not finish: {str(error) or type(error).__name__}")
        raise
    if capture and ticket:
        capture.finish(ticket, duration_steps=steps)


def _info(name: str, compiled: Compiled, shape: cpu.Shape) -> LaunchInfo:
    """No registers are allocated here, so only a block's size limits how many an SM holds."""
    program, resident = _load(compiled), shape.slot_count // cpu.SM_COUNT
    variant = Variant(
        code_hash(compiled.image, compiled.symbol),
        None,
        program.static_shared_bytes,
        program.local_bytes,
        compiled.settings,
    )
    info = LaunchInfo(name, shape.grid, shape.block, shape.shared_bytes, _DEVICE, 0, "skipped")
    return replace(info, variant=variant, resident_blocks=resident)


class _Progress:
    """Makes a bar only for a long run: in a notebook, even a hidden one leaves widgets behind."""

    def __init__(self, name: str) -> None:
        self._name, self._started = name, time.monotonic()
        self._bar: Any = None

    def __call__(self, done: int, total: int) -> None:
        if self._bar is None and done < total and time.monotonic() - self._started > _QUIET_SECONDS:
            from tqdm.auto import tqdm

            self._bar = tqdm(
                desc=self._name[:40],
                total=total,
                initial=done,
                unit="block",
                leave=False,
                miniters=0,
            )
        if self._bar is not None:
            self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class _Request(Request):
    """It gives no `arguments`, whose addresses could be mistaken for those of host arrays."""

    def __init__(self, compiled: Compiled, info: LaunchInfo, memory: cpu.Memory) -> None:
        self._compiled, self.info, self._memory = compiled, info, memory
        self._copies = [(buffer.address, buffer.size) for buffer in memory.buffers]

    def prepare(self, probe: Probe, route: Route | None) -> tuple[Image, Instrumented]:
        image, symbol = self._compiled.image, self._compiled.symbol
        whole_warps = math.prod(self.info.block_dim or ()) % WARP_SIZE == 0
        probed, key = _programs[image].probed, (symbol, probe, whole_warps)
        if key not in probed:
            built = build_unassembled(image, symbol, probe, whole_warps=whole_warps)
            probed[key] = built, _decode_probed(built, _load(self._compiled))
        built, self.program = probed[key]
        self.info = replace(self.info, probed_resident_blocks=self.info.resident_blocks)
        return image, built

    def allocations(self) -> tuple[tuple[int, int], ...]:
        program = _load(self._compiled)
        variables = [(program.variable_address(k), v.size) for k, v in program.variables.items()]
        return tuple(sorted(self._copies + variables))

    def arena(self, max_bytes: int | None) -> Arena:
        return Arena(_HostMemory(self._memory, max_bytes or _DEFAULT_BYTES))


def _decode_probed(built: Instrumented, original: cpu.Program) -> cpu.Program:
    try:
        program = cpu.Program(built.assembly, built.kernel, shares=original)
    except KernelError as error:
        raise InstrumentError(f"The probe does not run on the CPU executor. {error}") from None
    names = [each.name for each in built.variables if each.space == "global"]
    if names:
        addresses = [original.variable_address(name) for name in names]
        program.variables[VARIABLES].view(np.uint64)[:] = addresses
    return program


class _HostMemory:
    """Serves one launch. The system gives it pages only as they are written."""

    def __init__(self, memory: cpu.Memory, nbytes: int) -> None:
        self._data, self.nbytes = np.zeros(nbytes, np.uint8), nbytes
        self.address = memory.map(self._data, "the probe's maps", apart=True)

    def claim(self, end: int) -> None:
        pass

    def read(self, offset: int, nbytes: int) -> NDArray[np.uint8]:
        return self._data[offset : offset + nbytes].copy()

    def clear(self, offset: int, nbytes: int) -> None:
        self._data = np.zeros(self.nbytes, np.uint8)
