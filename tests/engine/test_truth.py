"""The counts that Nsight Compute made on an H100."""

import json
from pathlib import Path

import numpy as np
import pytest

import neutrino_lab as lab
from tests.engine.support import by_thread, counts, probed

CASES = Path(__file__).parents[1] / "cases" / "kernels"
LAUNCHES = json.loads((CASES / "truth.json").read_text())["launches"]


def expected_output(case, values):
    n, *stride = case["int_args"]
    if case["kernel"] == "copy_strided":
        return values[: n * stride[0] : stride[0]]
    if case["kernel"] == "stencil":
        return values[:n] + values[1 : n + 1] + values[4 : n + 4]
    return values[: n * n].reshape(n, n).T.ravel()


def run(case, backend, values, out):
    kernel = lab.Kernel((CASES / "truth.cu").read_text(), case["kernel"], backend=backend)
    return probed(kernel[tuple(case["grid"]), tuple(case["block"])], values, out, *case["int_args"])


@pytest.fixture(params=LAUNCHES, ids=lambda case: f"{case['kernel']}{case['int_args']}")
def case(request):
    return request.param


@pytest.fixture
def values():
    return np.random.default_rng(0).random(1 << 22, np.float32)


def test_counts_equal_nsight_computes(case, backend, route, values):
    out = np.zeros_like(values)
    launch = run(case, backend, values, out)

    found = counts(launch)
    assert found == {name: case[name] for name in found}
    assert launch.route == route
    expected = expected_output(case, values)
    np.testing.assert_array_equal(out[: len(expected)], expected)
    assert not out[len(expected) :].any()


@pytest.mark.gpu
def test_the_executor_and_the_gpu_agree_on_every_lanes_address(case, values):
    def relative(backend):
        out = np.zeros_like(values)
        accesses = by_thread(run(case, backend, values, out))
        flat = [access for each in accesses.values() for access in each]
        starts = {kind: min(at for k, at, _ in flat if k == kind) for kind in ("load", "store")}
        moved = {t: [(k, at - starts[k], n) for k, at, n in each] for t, each in accesses.items()}
        return moved, out.tobytes()

    assert relative("gpu") == relative("cpu")
