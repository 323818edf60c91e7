"""Runs and instruments kernels. Names are imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from neutrino_lab.engine.benchmarks import benchmark, benchmarking
    from neutrino_lab.engine.instrumenting import instrument
    from neutrino_lab.engine.kernel import Kernel, kernels
    from neutrino_lab.engine.origins import annotate
    from neutrino_lab.engine.profiling import last, profile
    from neutrino_lab.engine.watching import watch_graphs

_MODULES = {
    "annotate": "origins",
    "benchmark": "benchmarks",
    "benchmarking": "benchmarks",
    "instrument": "instrumenting",
    "Kernel": "kernel",
    "kernels": "kernel",
    "last": "profiling",
    "profile": "profiling",
    "watch_graphs": "watching",
}

__all__ = [
    "Kernel",
    "annotate",
    "benchmark",
    "benchmarking",
    "instrument",
    "kernels",
    "last",
    "profile",
    "watch_graphs",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
