import numpy as np
import pytest

from neutrino_lab.engine.cpu import memory as cpu_memory
from tests.engine.nudged_kernels import BOUNDARY, REACH


@pytest.fixture
def straddling(backend, monkeypatch):
    """Bytes whose middle is at a multiple of 4 GiB, if they are a kernel's first argument."""
    if backend == "cpu":
        monkeypatch.setattr(cpu_memory, "_GLOBAL_GUARD", REACH)
        monkeypatch.setattr(cpu_memory, "_MAPPINGS_START", cpu_memory._MAPPINGS_START - REACH)
        return np.zeros(2 * REACH, np.uint8)
    whole = pytest.importorskip("cupy").zeros(BOUNDARY + 2 * REACH, np.uint8)
    return whole[-(whole.data.ptr + REACH) % BOUNDARY :][: 2 * REACH]


@pytest.fixture
def middle(backend, straddling):
    """The address of the middle of `straddling`."""
    found = (straddling.data.ptr if backend == "gpu" else cpu_memory._MAPPINGS_START) + REACH
    assert found % BOUNDARY == 0
    return found
