"""A GPU kernel profiler that lives in Jupyter.

Names are imported on first use, so that loading the extension stays quick.
"""

from importlib import import_module
from typing import Any

from neutrino_lab._version import __version__

_EXPORTS = {
    "NeutrinoError": "errors",
    "ProbeError": "errors",
    "TraceError": "errors",
    "InstrumentError": "errors",
    "KernelError": "errors",
    "SetupError": "errors",
    "Probe": "probes",
    "load_probe": "probes",
    "Launch": "trace",
    "Trace": "trace",
    "example": "trace",
    "open": "trace",
    "Kernel": "engine",
    "instrument": "engine",
    "last": "engine",
    "profile": "engine",
    "annotate": "engine",
    "benchmark": "engine",
    "watch_graphs": "engine",
    "explore": "viz",
    "to_html": "viz",
    "to_perfetto": "viz",
    "load_ipython_extension": "magics",
}
_SUBPACKAGES = ("analysis", "viz")

__all__ = ["__version__", *_EXPORTS, *_SUBPACKAGES]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    if name in _EXPORTS:
        return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
