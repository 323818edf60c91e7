"""Traces: launches, their records, views of them, and storage."""

from neutrino_lab.trace.batch import Batch, Warps
from neutrino_lab.trace.launch import Launch
from neutrino_lab.trace.trace import Trace

__all__ = ["Batch", "Launch", "Trace", "Warps"]
