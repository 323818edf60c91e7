"""Runs and instruments kernels. Names are imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from neutrino_lab.engine.instrumenting import instrument
    from neutrino_lab.engine.kernel import Kernel, kernels
    from neutrino_lab.engine.origins import annotate
    from neutrino_lab.engine.profiling import last, profile

_MODULES = {
    "annotate": "origins",
    "instrument": "instrumenting",
    "Kernel": "kernel",
    "kernels": "kernel",
    "last": "profiling",
    "profile": "profiling",
}

__all__ = ["Kernel", "annotate", "instrument", "kernels", "last", "profile"]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
