"""Build AMD kernels, and launch them on the interpreter with and without a probe."""

import itertools
import math
import re
import struct
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from triton.backends.compiler import GPUTarget

import neutrino_lab as lab
from benchmarks import triton_baseline
from neutrino_lab.engine.amd.listing import Listing
from neutrino_lab.engine.amd.toolchain import installed
from neutrino_lab.probes.layout import BufferPlan
from neutrino_lab.probes.sampling import sampled_blocks
from neutrino_lab.trace import Launch
from neutrino_lab.trace.buffers import read_map
from neutrino_lab.trace.metadata import Device, KernelCode, LaunchInfo
from tests.amd.audit import audit
from tests.amd.code_object import CodeObject, run_tool
from tests.amd.interpreter import Wave
from tests.amd.memory import Memory

ARCHS = ("gfx90a", "gfx942")
TICK_NS, FIRST_TICK, FIRST_CYCLE = 10, 1 << 40, (1 << 32) - 300
KERNELS = Path(__file__).with_name("kernels.hip")


@cache
def triton_assembly(name, arch, *, buffers):
    return triton_baseline.compiled(name, GPUTarget("hip", arch, 64), buffers=buffers).asm["amdgcn"]


@cache
def clang_assembly(arch, *options):
    """All the kernels of kernels.hip."""
    target = (f"--offload-arch={arch}", "--offload-device-only", "-nogpulib", "-nogpuinc")
    return run_tool("clang", *target, "-O2", "-gline-tables-only", *options, "-S", "-o-", KERNELS)


@cache
def original_of(assembly, kernel):
    listing = Listing(assembly, None)
    return CodeObject(installed().link("\n".join(listing.lines), listing.target), kernel)


@dataclass
class Run:
    """`waves` ran the original, and are in the order of the launch's warps."""

    launch: Launch
    waves: list[Wave]
    built: object

    def true_accesses(self, space):
        """The rows that a probe of this space should record: warp, event, lane and the access."""
        return [
            (warp, event, lane, address, nbytes, each.kind, each.line.mnemonic)
            for warp, wave in enumerate(self.waves)
            for event, each in enumerate(a for a in wave.accesses if a.space == space)
            for lane, (address, nbytes) in each.lanes.items()
        ]

    def recorded_accesses(self, name):
        records, per_block = self.launch.records(name), -(-math.prod(self.launch.block_dim) // 64)
        columns = (
            records.grid * per_block + records.warp,
            *(records[each] for each in ("event", "lane", "addr", "nbytes")),
            records.kind,
            [self.built.sites[site].opcode for site in records.site],
        )
        return list(zip(*columns, strict=True))


def run(assembly, kernel, probe, grid, block, *arguments, heap_cells=1 << 16, old_firmware=False):
    """Arrays get the results. The probed kernel must read and write just what the original does."""
    probe, grid, block = lab.load_probe(probe), (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
    built = lab.instrument(assembly, probe, kernel)
    original, probed = original_of(assembly, kernel), CodeObject(built.binary, kernel)
    moved = audit(original, probed)
    copies = [each.copy() if isinstance(each, np.ndarray) else each for each in arguments]
    waves = _launch(original, set(moved), grid, block, copies, np.zeros(1), None, old_firmware)

    sample = probe.focus.sample
    blocks = len(sampled_blocks(math.prod(grid), sample))
    warps = blocks * -(-math.prod(block) // 64)
    slabs = tuple(layout.slab_cells for layout in built.layouts)
    tables = tuple(layout.table.cells if layout.table else 0 for layout in built.layouts)
    plan = BufferPlan(warps, slabs, tables, heap_cells)
    buffer = np.zeros(plan.nbytes, np.uint8)

    def argument(address):
        words = [*grid[:2], *block, TICK_NS, address + plan.tally_bytes, address, *plan.arguments()]
        return struct.pack(f"<6I2Q{len(words) - 8}I", *words)

    own = set(moved.values())
    again = _launch(probed, own, grid, block, arguments, buffer, argument, old_firmware)
    assert [wave.history for wave in again] == [wave.history for wave in waves]
    for result, expected in zip(arguments, copies, strict=True):
        assert np.asarray(result).tobytes() == np.asarray(expected).tobytes()

    cells = buffer[plan.tally_bytes : plan.nbytes].view(np.uint32).reshape(-1, 4)
    tallies = buffer.view(np.int64)[: warps * (len(built.layouts) + 1)].reshape(warps, -1)
    maps = {
        layout.schema.name: read_map(layout, blocks, plan, index, cells, tallies[:, index])
        for index, layout in enumerate(built.layouts)
    }
    device = Device("Interpreter", 0, re.search(r"gfx\w+", probed.target)[0], 4, 1_000_000)
    info = LaunchInfo(kernel, grid, block, 0, device, 0, "probed", built.route, sample=sample)
    registers = built.registers - built.extra_registers
    code = KernelCode(assembly, {}, built.sites, registers, built.extra_registers, built.regions)
    return Run(Launch(info, code, maps, probe.sources), waves, built)


def hardware(block):
    """Each block runs on another compute unit, engine and die."""
    unit = {"HW_REG_HW_ID": 0xF00F_10FF | block % 16 << 8 | block % 4 << 13}
    clocks = {"memtime": FIRST_CYCLE, "memrealtime": FIRST_TICK}
    return unit | clocks | {"HW_REG_XCC_ID": block % 8}


def _launch(code, own, grid, block, arguments, buffer, argument, old_firmware):
    memory, segment = Memory(), np.zeros(code.argument_bytes, np.uint8)
    address, pointer = memory.add(buffer), memory.add(segment)
    values = [memory.add(each) if isinstance(each, np.ndarray) else each for each in arguments]
    hidden = {f"hidden_block_count_{axis}": n for axis, n in zip("xyz", grid, strict=True)}
    hidden |= {f"hidden_group_size_{axis}": n for axis, n in zip("xyz", block, strict=True)}
    for each in code.metadata.get(".args", ()):
        offset, size, kind = int(each[".offset"]), int(each[".size"]), each[".value_kind"]
        if each.get(".name") == "__neutrino_argument":
            data = argument(address)
        else:
            value = hidden.get(kind, 0) if "hidden" in kind or not values else values.pop(0)
            data = value.to_bytes(size, "little")
        segment[offset : offset + size] = list(data)

    waves = []
    threads = list(itertools.product(*map(range, block[::-1])))
    for number, ids in enumerate(itertools.product(*map(range, grid[::-1]))):
        contents = {("block", axis): index for axis, index in enumerate(ids[::-1])}
        contents |= {("arguments", word): pointer >> 32 * word & 0xFFFFFFFF for word in (0, 1)}
        words = () if old_firmware else segment[: len(segment) // 4 * 4].view(np.uint32).tolist()
        contents |= {("preloaded", index): word for index, word in enumerate(words)}
        lds, running = bytearray(1 << 16), []
        for first in range(0, len(threads), 64):
            packed = [z << 20 | y << 10 | x for z, y, x in threads[first : first + 64]]
            registers = {name: contents.get(held, 0) for name, held in code.first_registers.items()}
            registers["exec_hi"], registers["exec_lo"] = divmod((1 << len(packed)) - 1, 1 << 32)
            registers["v0"] = [each % (1 << 10 * code.thread_axes) for each in packed]
            registers["v0"] += [0xDEADBEEF] * (64 - len(packed))
            registers["scc"] = 1
            waves.append(Wave(code, own, memory, lds, registers, hardware(number)))
            running.append(waves[-1].run(code.start if old_firmware else code.entry))
        for _ in itertools.zip_longest(*running):
            pass
    return waves
