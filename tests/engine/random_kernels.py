"""Random kernels, each written twice: in CUDA C++, and in Python for one thread at a time.

The Python form is the model. It knows nothing of warps, PTX or records.
"""

import itertools
import random
from dataclasses import dataclass

import numpy as np

TABLE_WORDS = 1 << 13
OWN_WORDS = 4
MASK = 0xFFFFFFFF

PREAMBLE = r"""
// Volatile asm keeps the compiler from merging or dropping accesses.
#define LOAD(space, pointer, offset) [](const unsigned* from) { unsigned got; \
    asm volatile("ld" space ".u32 %0, [%1+" #offset "];" : "=r"(got) : "l"(from)); \
    return got; }(pointer)
#define LOAD_IF(pointer, condition) [](const unsigned* from, unsigned on) { unsigned got = 0; \
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.u32 %0, [%1]; }" \
        : "+r"(got) : "l"(from), "r"(on)); \
    return got; }(pointer, condition)
#define STORE(pointer, value) asm volatile("st.global.u32 [%0], %1;" :: "l"(pointer), "r"(value))
#define COUNT(pointer) asm volatile("red.global.add.u32 [%0], 1;" :: "l"(pointer))
__device__ __noinline__ unsigned fetch(const unsigned* from, unsigned twice) {
    unsigned got = LOAD(".global", from, 0);
    if (twice) got += LOAD(".global", from, 4);
    return got;
}
"""


@dataclass
class Case:
    cuda: str
    python: str
    grid: tuple
    block: tuple
    rounds: int

    @property
    def threads(self):
        return int(np.prod(self.grid) * np.prod(self.block))

    def memory(self):
        """A table that is only read, a counter, and a few words for each thread to write."""
        words = np.zeros(TABLE_WORDS + 1 + OWN_WORDS * self.threads, np.uint32)
        words[:TABLE_WORDS] = np.random.default_rng(1).integers(0, 1 << 32, TABLE_WORDS)
        return words

    def model(self):
        """The memory afterwards, and each thread's accesses as (kind, offset, bytes)."""
        memory, accesses, scope = self.memory().tolist(), {}, {"M": MASK}
        exec(self.python, scope)
        for thread in range(self.threads):
            log = accesses[thread] = []

            def load(word, log=log):
                log.append(("load", 4 * word, 4))
                return memory[word]

            def store(word, value, log=log):
                log.append(("store", 4 * word, 4))
                memory[word] = value & MASK

            def count(log=log):
                log.append(("atomic", 4 * TABLE_WORDS, 4))
                memory[TABLE_WORDS] += 1

            block = thread // int(np.prod(self.block))
            scope["thread"](load, store, count, thread, block, self.rounds)
        return np.array(memory, np.uint32), accesses


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.cuda, self.python = [], []
        self.names = (f"v{number}" for number in itertools.count())
        # Kernels whose lanes never part take other paths through the compiler.
        self.diverges = self.random.random() < 0.6
        self.has_barriers = self.random.random() < 0.3

    def case(self):
        shapes = [(32,), (64,), (16, 4), (8, 4, 3), (128,)]
        block = self.random.choice(shapes + ([(48,), (10, 7), (5,)] if self.diverges else []))
        self.statements(1, [], in_loop=False)
        own = f"{TABLE_WORDS + 1} + {OWN_WORDS} * t"
        cuda = f"""{PREAMBLE}
            extern "C" __global__ void generated(unsigned* m, int rounds) {{
                unsigned b = blockIdx.y * gridDim.x + blockIdx.x, x = 0;
                unsigned t = ((b * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y)
                    * blockDim.x + threadIdx.x;
                unsigned own = {own};
                x = LOAD(".global", m, 0) + t;
                {chr(10).join(self.cuda)}
                STORE(m + own, x);
            }}"""
        start = ["def thread(load, store, count, t, b, rounds):", f" own = {own}"]
        python = [*start, " x = (load(0) + t) & M", *self.python, " store(own, x)"]
        grid = self.random.choice([(1,), (3,), (2, 2)])
        return Case(cuda, "\n".join(python), grid, block, self.random.choice([0, 1, 3, 7]))

    def emit(self, depth, cuda, python):
        self.cuda.append(cuda)
        self.python.append(" " * depth + python)

    def pattern(self):
        stride = self.random.choice([1, 2, 7, 33])
        return self.random.choice(
            [
                f"(t * {stride} & 2047)",
                "((t & 7) + (t >> 3 & 15) * 100)",
                "(2047 - (t & 1023))",
                "(t * t & 1023)",
                "(x & 2047)",
                "(b + 5)",
            ]
        )

    def index(self, counters):
        steps = [f"{name} * {self.random.choice([1, 32, 50])}" for name in counters]
        return " + ".join([self.pattern(), *self.random.sample(steps, min(len(steps), 2))])

    def condition(self, *, varies):
        uniform = ["(b & 1) == 0", "rounds > 2"]
        varying = ["(t & 1) == 1", "(x & 4) == 0", "(t & 31) > 20", "(t & 31) == 9", "t % 3 == 0"]
        return self.random.choice(varying + uniform if varies else uniform)

    def statements(self, depth, counters, in_loop):
        kinds = ["load", "load", "pair", "masked", "store", "count", "generic"]
        kinds += ["branch", "loop", "loop", "walk", "wrap"] * (depth < 4)
        kinds += ["call"] * self.diverges + ["leave"] * (depth > 1 and not self.has_barriers)
        kinds += ["barrier"] * (self.has_barriers and depth == 1)
        for _ in range(self.random.randint(1, 6 - depth)):
            getattr(self, self.random.choice(kinds))(depth, counters, in_loop)

    def mix(self, depth, cuda, python):
        self.emit(depth, f"x = x * 5 + {cuda};", f"x = (x * 5 + {python}) & M")

    def load(self, depth, counters, _):
        index = self.index(counters)
        self.mix(depth, f'LOAD(".global", m + ({index}), 0)', f"load({index})")

    def generic(self, depth, counters, _):
        index = self.index(counters)
        self.mix(depth, f'LOAD("", m + ({index}), 8)', f"load({index} + 2)")

    def pair(self, depth, counters, _):
        name, index = next(self.names), self.index(counters)
        self.emit(depth, f"unsigned* {name} = m + ({index});", f"{name} = {index}")
        for words in (0, 65):
            self.mix(depth, f'LOAD(".global", {name}, {4 * words})', f"load({name} + {words})")

    def masked(self, depth, counters, _):
        index, condition = self.index(counters), self.condition(varies=True)
        self.mix(
            depth, f"LOAD_IF(m + ({index}), {condition})", f"(load({index}) if {condition} else 0)"
        )

    def call(self, depth, counters, _):
        index, twice = self.index(counters), self.condition(varies=True)
        python = f"load({index}) + (load({index} + 1) if {twice} else 0)"
        self.mix(depth, f"fetch(m + ({index}), {twice})", python)

    def store(self, depth, *_):
        word = f"own + (x & {OWN_WORDS - 1})"
        self.emit(depth, f"STORE(m + {word}, x);", f"store({word}, x)")

    def count(self, depth, *_):
        self.emit(depth, f"COUNT(m + {TABLE_WORDS});", "count()")

    def barrier(self, depth, *_):
        self.emit(depth, "__syncthreads();", "pass")

    def leave(self, depth, _, in_loop):
        word = self.random.choice(["break", "continue", "return"] if in_loop else ["return"])
        condition = self.condition(varies=self.diverges)
        self.emit(depth, f"if ({condition}) {word};", f"if {condition}: {word}")

    def branch(self, depth, counters, in_loop):
        condition = self.condition(varies=self.diverges)
        self.emit(depth, f"if ({condition}) {{", f"if {condition}:")
        self.statements(depth + 1, counters, in_loop)
        if self.random.random() < 0.5:
            self.emit(depth, "} else {", "else:")
            self.statements(depth + 1, counters, in_loop)
        self.cuda.append("}")

    def open_loop(self, depth):
        name = next(self.names)
        bound = self.random.choice(["rounds", "rounds", "2", *["(t & 3)"] * self.diverges])
        self.cuda.append(self.random.choice(["", "#pragma unroll 1"]))
        cuda = f"for (int {name} = 0; {name} < {bound}; ++{name}) {{"
        self.emit(depth, cuda, f"for {name} in range({bound}):")
        return name

    def loop(self, depth, counters, _):
        self.statements(depth + 1, [*counters, self.open_loop(depth)], in_loop=True)
        self.cuda.append("}")

    def walk(self, depth, counters, _):
        """A pointer that advances: by the same step in all lanes, by their own, or only in some."""
        name, start = next(self.names), self.index(counters)
        step = self.random.choice(["32", "rounds", "(t & 3)", "(x & 1) * 8"])
        self.emit(depth, f"unsigned* {name} = m + ({start});", f"{name} = {start}")
        self.open_loop(depth)
        self.mix(depth + 1, f'LOAD(".global", {name}, 0)', f"load({name})")
        self.emit(depth + 1, f"{name} += {step};", f"{name} += {step}")
        self.cuda.append("}")

    def wrap(self, depth, *_):
        """A 32-bit index that passes from negative to positive in some lanes before others."""
        name = next(self.names)
        self.emit(depth, f"int {name} = (int)(t & 63) - 40;", f"{name} = (t & 63) - 40")
        self.open_loop(depth)
        self.mix(depth + 1, f'LOAD(".global", m + 64 + {name}, 0)', f"load(64 + {name})")
        self.emit(depth + 1, f'asm("add.s32 %0, %0, 9;" : "+r"({name}));', f"{name} += 9")
        self.cuda.append("}")
