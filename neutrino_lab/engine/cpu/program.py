"""A kernel that is ready to run on the CPU."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from contextlib import closing

import numpy as np

from neutrino_lab.engine.cpu.code import MAX_CALL_DEPTH
from neutrino_lab.engine.cpu.decoder import decode
from neutrino_lab.engine.cpu.interpreter import Interpreter
from neutrino_lab.engine.cpu.memory import VARIABLES_START, AddressSpace, Memory
from neutrino_lab.engine.cpu.schedule import Dim3, Shape
from neutrino_lab.engine.cpu.values import Array
from neutrino_lab.engine.cpu.variables import ModuleVariables
from neutrino_lab.engine.cpu.wave import Wave
from neutrino_lab.engine.demangling import demangle
from neutrino_lab.errors import KernelError, PtxSyntaxError
from neutrino_lab.ptx_syntax import Variable, parse
from neutrino_lab.ptx_syntax.flow import components, is_cycle
from neutrino_lab.trace.collector import collector_paused

Progress = Callable[[int, int], object]

_WAVE_BYTES = 256 << 20
_PROGRESS_SECONDS = 0.1
_MAX_SHARED_BYTES = 227 << 10


class Program:
    """The kernel named `kernel` of a PTX module, decoded.

    `variables` has the bytes of the module's `.global` and `.const` variables, which persist
    between runs. Those that the program `shares` also has are the very same, at the same address.
    """

    @collector_paused()
    def __init__(self, ptx: str, kernel: str, *, shares: Program | None = None) -> None:
        try:
            module = parse(ptx)
            if kernel not in module.kernels:
                known = ", ".join(module.kernels) or "none"
                raise KernelError(f"The PTX has no kernel {kernel!r}. Its kernels are: {known}.")
            self._variables: ModuleVariables = ModuleVariables(
                module, shares._variables if shares else None
            )
            self._function = module.functions[kernel]
            self._code = decode(module, self._function, self._variables)
        except PtxSyntaxError as error:
            raise KernelError(str(error)) from None
        self.params: list[Variable] = self._function.params
        self.variables: dict[str, Array] = {
            name: buffer.data for name, buffer in self._variables.buffers.items()
        }

    def variable_address(self, name: str) -> int:
        """The generic address of a module-scope variable."""
        if name not in self.variables:
            known = ", ".join(self.variables) or "none"
            raise KernelError(f"The PTX has no variable {name!r}. Its variables are: {known}.")
        return self._variables.buffers[name].address

    def run(
        self,
        memory: Memory,
        grid: Dim3,
        block: Dim3,
        args: Sequence[bytes],
        shared_bytes: int = 0,
        progress: Progress | None = None,
    ) -> int:
        """Run a launch, and return its duration in steps.

        `args` are the raw bytes of each parameter. `progress` is called with the number of blocks
        done and their total: about ten times a second, and at the end.
        """
        shape = Shape.checked(grid, block, shared_bytes)
        self._check_block(shape)
        self._check_arguments(args)
        total, wave_blocks = shape.block_count, self._blocks_per_wave(shape)
        slot_ends = np.zeros(shape.slot_count, np.int64)
        done, reported = 0, time.monotonic()

        def heartbeat() -> None:
            nonlocal reported
            if progress and time.monotonic() - reported >= _PROGRESS_SECONDS:
                progress(done, total)
                reported = time.monotonic()

        while done < total:
            count = min(wave_blocks, total - done)
            with closing(self._wave(memory, shape, count, args)) as wave, np.errstate(all="ignore"):
                while done + count <= total:
                    slots = np.arange(done, done + count) % shape.slot_count
                    wave.start(done, slot_ends[slots])
                    Interpreter(self._code, wave).run(heartbeat)
                    slot_ends[slots] = wave.by_block(wave.clocks).max(axis=1)
                    done += count
        if progress:
            progress(total, total)
        return int(slot_ends.max())

    @property
    def static_shared_bytes(self) -> int:
        return sum(variable.nbytes for variable in self._static_shared)

    @property
    def local_bytes(self) -> int:
        """What the PTX declares for each thread. Nothing is spilled here."""
        held = (each for routine in self._code.routines.values() for each in routine.variables)
        return sum(variable.nbytes for variable in held if variable.space == "local")

    @property
    def _static_shared(self) -> list[Variable]:
        return [variable for variable in self._code.shared if variable.linkage != "extern"]

    def _shared_bytes(self, shape: Shape) -> int:
        return shape.shared_bytes + self.static_shared_bytes

    def _check_block(self, shape: Shape) -> None:
        name, directives = demangle(self._function.name), self._function.directives
        limit = math.prod(directives.get("maxntid", shape.block))
        if shape.threads_per_block > limit:
            raise KernelError(
                f"The block {shape.block} has {shape.threads_per_block} threads, but {name} allows "
                f"at most {limit}. Use a smaller block."
            )
        required = (*directives.get("reqntid", shape.block), 1, 1)[:3]
        if required != shape.block:
            raise KernelError(f"{name} was compiled for block {required}, but got {shape.block}.")
        if self._shared_bytes(shape) > _MAX_SHARED_BYTES:
            most = _MAX_SHARED_BYTES - self._shared_bytes(shape) + shape.shared_bytes
            raise KernelError(
                f"The dynamic shared memory of {name} must be from 0 to {most} bytes, "
                f"but got {shape.shared_bytes}."
            )

    def _check_arguments(self, args: Sequence[bytes]) -> None:
        name = self._function.name
        if len(args) != len(self.params):
            raise KernelError(f"{name} takes {len(self.params)} arguments, but got {len(args)}.")
        for number, (param, raw) in enumerate(zip(self.params, args, strict=True), 1):
            if len(raw) != param.nbytes:
                raise KernelError(
                    f"Argument {number} of {name} must have {param.nbytes} bytes, "
                    f"but has {len(raw)}."
                )

    def _blocks_per_wave(self, shape: Shape) -> int:
        """All the blocks that the GPU holds at once, unless they need too much memory."""
        routines = list(self._code.routines.values())
        calls = [[routines.index(callee) for callee in routine.callees] for routine in routines]
        thread_bytes = 1
        for part in components(calls, 0):
            frames = [routines[index] for index in part]
            size = sum(dtype.itemsize for frame in frames for dtype in frame.registers)
            size += sum(variable.nbytes for frame in frames for variable in frame.variables)
            thread_bytes += size * (MAX_CALL_DEPTH if is_cycle(calls, part) else 1)
        block_bytes = thread_bytes * shape.lanes_per_block + self._shared_bytes(shape)
        return min(max(_WAVE_BYTES // block_bytes, 1), shape.slot_count)

    def _wave(self, memory: Memory, shape: Shape, block_count: int, args: Sequence[bytes]) -> Wave:
        space = AddressSpace(VARIABLES_START, [*memory.buffers, *self._variables.buffers.values()])
        buffers = {}
        for param, raw in zip(self.params, args, strict=True):
            name = f"parameter '{param.name.text}'"
            buffers[param] = space.add(name, "param", np.frombuffer(raw, np.uint8), param.alignment)
        for variable in self._static_shared:
            name = f"shared variable '{variable.name.text}'"
            buffers[variable] = space.allocate(
                name, "shared", variable.nbytes, variable.alignment, block_count
            )
        if dynamic := [variable for variable in self._code.shared if variable not in buffers]:
            alignment = max(variable.alignment for variable in dynamic)
            buffer = space.allocate(
                "dynamic shared memory", "shared", shape.shared_bytes, alignment, block_count
            )
            buffers.update(dict.fromkeys(dynamic, buffer))
        return Wave(shape, block_count, space, buffers)
