import os
import signal

import pytest

from neutrino_lab.engine import profiling


def pytest_configure():
    # A shell's background jobs start with interrupts ignored, and so would their children.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_generate_tests(metafunc):
    if "route" in metafunc.fixturenames:
        on_gpu = ["ptx"] + ["sass"] * (not metafunc.definition.get_closest_marker("ptx_only"))
        routes = ["cpu", *(pytest.param(each, marks=pytest.mark.gpu) for each in on_gpu)]
        metafunc.parametrize("route", routes)


@pytest.fixture
def backend(route, monkeypatch):
    """Runs a test on the CPU executor, and with `-m gpu` by each route on a GPU."""
    if route == "cpu":
        return "cpu"
    monkeypatch.setattr(profiling, "check_route", lambda given: given or route)
    return "gpu"


@pytest.fixture(autouse=True, scope="session")
def own_cache_folder(tmp_path_factory):
    """The workers of one run share it. What earlier runs compiled then changes no result."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NEUTRINO_CACHE", str(folder / "cache"))
        patch.setenv("TRITON_CACHE_DIR", str(folder / "triton"))
        yield
