"""Kernels whose addresses follow their forecast until the data nudge a lane out of line.

Each index is an expression in both C and Python, so NumPy gives the truth.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

import neutrino_lab as lab
from tests.engine.support import probed

#: Data reach the kernel shifted up by this much. What a forecast makes of them shifts down to 0.
SHIFT = 15
REACH, BOUNDARY = 1 << 22, 1 << 32
BRANCH = 1 << 7
_DMAT = (Path(lab.__file__).parent / "probes" / "builtin" / "dmat.py").read_text()
#: dmat, without the loads of the data.
STORES = _DMAT.replace('pos="global"', 'pos="st.global"')

ROW, TILE = "4 * lane + a", "(lane & 7) * 16 + (lane >> 3) * pitch + a"
#: The indices of one basic block's stores. One that starts with + adds to the pointer before it.
BLOCKS = {
    "row": [ROW],
    "backwards": ["a - 12 * lane"],
    "broadcast": ["a"],
    "column": ["lane * pitch + a"],
    "tile": [TILE],
    "noted": ["data"],
    "offsets": [ROW, "+ 16", "+ -4096"],
    "shifted": [ROW, "4 * lane + 512 + b"],
    "parallel": ["data", "data + pitch + b"],
    "kin": [TILE, "+ pitch"],
    "noted kin": ["data", "+ pitch"],
    # More guards than one record has masks for.
    "all": [ROW, "data", "+ pitch", "data + pitch + b", "+ 3 * pitch", TILE, "4 * lane + 64 + b"],
}
#: All lanes store, each store has a guard of its own, or the lanes also part at a branch.
MODES = ("whole", "guarded", "divergent")

_SOURCE = r"""
#define STORE(at) asm volatile("st.volatile.global.u8 [%0], 1;" :: "l"(at))
#define STORE_IF(at, n) asm volatile("setp.ne.u32 on" #n ", %1, 0;" \
    " @on" #n " st.volatile.global.u8 [%0], 1;" :: "l"(at), "r"(flags & 1 << n))
extern "C" __global__ void {name}(
    char* x, const volatile int* starts, const volatile int* rows, int steps, int pitch
) {{
    asm volatile(".reg .pred on<8>;");
    int lane = threadIdx.x & 31, threads = gridDim.x * blockDim.x;
    rows += 4 * (blockIdx.x * blockDim.x + threadIdx.x);
    #pragma unroll 1
    for (int step = 0; step < steps; step++, rows += 4 * threads) {{
        char *origin = x + {reach} + starts[step], *at;
        int a = rows[0] >> {shift}, b = rows[1] >> {shift}, data = rows[2], flags = rows[3];
        {body}
    }}
}}"""


@dataclass
class Data:
    """`starts` has a value for each step. The arrays after it are indexed `[step, thread]`."""

    pitch: int
    starts: np.ndarray
    a: np.ndarray
    b: np.ndarray
    data: np.ndarray
    flags: np.ndarray

    @classmethod
    def regular(cls, steps=1, threads=32):
        """Every forecast holds, and every guard."""
        zeros = np.zeros((steps, threads), np.int64)
        squares = zeros + (np.arange(threads) % 32) ** 2
        return cls(1000, zeros[:, 0] + 8192, zeros, zeros.copy(), squares, zeros + 2 * BRANCH - 1)

    @classmethod
    def random(cls, seed, steps, warps):
        """Each step of each warp is regular or not, and has some lanes active, all or none."""
        rng, lanes = np.random.default_rng(seed), np.arange(32)

        def each_warp(*makers):
            made = [makers[n]() + 0 * lanes for n in rng.integers(len(makers), size=steps * warps)]
            return np.reshape(made, (steps, -1))

        def amount():
            return rng.choice([-30_000, -4, -1, 1, 4, 512, 30_000])

        def one_lane():
            return lanes == rng.choice([0, 1, 8, 31, rng.integers(32)])

        def scattered():
            return rng.integers(-30_000, 30_000, 32)

        def tile():
            return (lanes[:, None] >> np.arange(5) & 1) @ rng.integers(-999, 999, 5)

        def mask():
            halves = (lambda: lanes < 16, lambda: lanes >= 8, lambda: rng.integers(2, size=32))
            return each_warp(*[lambda: 1] * 6, lambda: 0, one_lane, lambda: ~one_lane(), *halves)

        nudges = (*[lambda: 0] * 6, amount, lambda: amount() * one_lane(), scattered, tile)
        # Often the lanes of a step agree on all their guards.
        flags = sum(mask() << bit for bit in range(8))
        flags = flags * each_warp(*[lambda: 1] * 7, lambda: 0) | each_warp(int, int, lambda: 127)
        return cls(
            int(rng.choice([-4096, -1, 0, 1, 128, 16_383, 16_384, 40_000])),
            rng.choice([-1 << 20, -513, -124, -64, -1, 0, 1, 100, 1 << 20], steps),
            each_warp(*nudges),
            each_warp(*nudges),
            each_warp(scattered, tile, amount, lambda: lanes * rng.integers(-99, 99)),
            flags,
        )

    def first_threads(self, count):
        cut = (each[:, :count] for each in (self.a, self.b, self.data, self.flags))
        return Data(self.pitch, self.starts, *cut)


@dataclass(frozen=True)
class Nudged:
    block: str
    mode: str = "whole"
    #: A kernel with another name is instrumented afresh.
    name: str = "nudged"

    @property
    def source(self):
        lines = []
        for number, index in enumerate(BLOCKS[self.block]):
            if index.startswith("+"):
                step = f'"{"l" if "pitch" in index else "n"}"((long long)({index}))'
                lines.append(f'asm("add.s64 %0, %0, %1;" : "+l"(at) : {step});')
            else:
                lines.append(f"at = origin + ({index});")
            whole = self.mode == "whole"
            lines.append("STORE(at);" if whole else f"STORE_IF(at, {number});")
        if self.mode == "divergent":
            lines = [f"if (flags & {BRANCH}) {{", *lines, "} else STORE(origin - lane);"]
        body = "\n".join(lines)
        return _SOURCE.format(name=self.name, reach=REACH, shift=SHIFT, body=body)

    def run(self, backend, x, data, blocks=1, probe=STORES, **options):
        steps, threads = data.a.shape
        rows = np.stack([data.a << SHIFT, data.b << SHIFT, data.data, data.flags], -1)
        run = lab.Kernel(self.source, backend=backend)[blocks, threads // blocks]
        arrays = (each.astype(np.int32) for each in (data.starts, rows))
        return probed(run, x, *arrays, steps, data.pitch, probe=probe, **options)

    def truth(self, data):
        """Each store's offset from the middle of `x`, and who makes it, as `[store, thread]`."""
        lane, starts = np.arange(data.a.shape[1]) % 32, data.starts[:, None] + 0 * data.a
        takes_branch = (data.flags & BRANCH > 0) | (self.mode != "divergent")
        offsets, active = [], []
        for number, index in enumerate(BLOCKS[self.block]):
            origin = offsets[-1] if index.startswith("+") else starts
            offsets.append(origin + eval(index, {**vars(data), "lane": lane}))
            active.append(takes_branch & ((data.flags >> number & 1 > 0) | (self.mode == "whole")))
        both = [*offsets, starts - lane], [*active, ~takes_branch]
        return [np.stack(each, 1).reshape(-1, len(lane)) for each in both]

    def expected(self, data):
        offsets, active = self.truth(data)
        return [own[on].tolist() for own, on in zip(offsets.T, active.T, strict=True)]


def recorded(launch, middle):
    """Each thread's offsets in order. Its clock must not go back."""
    records, threads = launch.records("dmat"), launch.block_dim[0]
    thread = (records.grid * threads + records.warp * 32 + records.lane).to_numpy(np.int64)
    offsets = records.addr.to_numpy().astype(np.int64) - middle
    assert (records.clock.groupby(thread).diff().dropna() >= 0).all()
    assert records.clock.between(0, 1 << 31).all()
    return [offsets[thread == each].tolist() for each in range(launch.grid_dim[0] * threads)]
