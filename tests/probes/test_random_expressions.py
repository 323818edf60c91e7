"""Compiled expressions give Python's values. `NEUTRINO_TEST_SEEDS` sets how many kernels run."""

import os
import random

import numpy as np
import pytest

import neutrino_lab as lab
from tests.engine.support import probed
from tests.probes.random_expressions import EDGES, FLOATS, Generator, convert
from tests.probes.support import by_lane, python_probe

SEEDS = range(int(os.environ.get("NEUTRINO_TEST_SEEDS", "3")))
THREADS, EXPRESSIONS = 128, 60
KERNEL = """__global__ void k(const volatile unsigned long long* x, unsigned long long* y) {
    unsigned long long a = x[3 * threadIdx.x], b = x[3 * threadIdx.x + 1];
    y[threadIdx.x] = a + b + x[3 * threadIdx.x + 2];
}"""
INTEGERS = {f"{source}_{kind}": kind for source in "ab" for kind in ("u32", "s32", "u64", "s64")}
VARIABLES = INTEGERS | {"c_f32": "f32", "c_f64": "f64"}
OPERANDS = """
a: nl.u64 = 0
b: nl.u64 = 0
c: nl.f64 = 0
bits: nl.u64 = 0
@probe("ld.global")
def shift_in():
    a = b
    b = bits
    bits = nl.out
    c = nl.as_f64(bits)"""


def probe_of(expressions):
    lines = [f"{name} = nl.{kind}({name[0]})" for name, kind in VARIABLES.items()]
    for each in expressions:
        bits = f"nl.as_s64(nl.f64({each.text}))" if each.type[0] == "f" else each.text
        lines.append(f"seen.save({bits})")
    return python_probe("\n".join(lines), '"kernel"', "value: nl.s64", 'cap="dynamic"', OPERANDS)


def integer(rng):
    near_an_edge = rng.choice([1, -1]) * rng.choice(EDGES) + rng.choice([0, 0, 1, -1])
    return rng.choice([near_an_edge, rng.getrandbits(rng.choice([4, 32, 64]))]) % 2**64


@pytest.mark.parametrize("seed", SEEDS)
def test_expressions_give_pythons_values(seed, backend, route):
    # Spliced code has no stack, so all of a probe must fit in registers.
    rng, count = random.Random(seed), 8 if route == "sass" else EXPRESSIONS
    generator = Generator(rng, VARIABLES)
    makers = [generator.integer, generator.integer, generator.integer, generator.real]
    expressions = [rng.choice(makers)(rng.randint(1, 3)) for _ in range(count)]
    inputs = [
        {"a": integer(rng), "b": integer(rng), "c": rng.choice([*FLOATS, rng.gauss(0, 100)])}
        for _ in range(THREADS)
    ]
    table = np.array([(row["a"], row["b"], 0) for row in inputs], np.uint64)
    table.view(np.float64)[:, 2] = [row["c"] for row in inputs]

    run = lab.Kernel(KERNEL, backend=backend)[1, THREADS]
    launch = probed(run, table, np.zeros(THREADS, np.uint64), probe=probe_of(expressions))
    columns = by_lane(launch)["value"].to_numpy(np.int64).reshape(THREADS, count).T

    rows = [{n: convert(row[n[0]], kind) for n, kind in VARIABLES.items()} for row in inputs]
    for expression, column in zip(expressions, columns, strict=True):
        kind = {"f": np.float64, "u": np.uint64, "s": np.int64}[expression.type[0]]
        expected = np.array([expression.value(row) for row in rows], kind)
        np.testing.assert_array_equal(column.copy().view(kind), expected, expression.text)
