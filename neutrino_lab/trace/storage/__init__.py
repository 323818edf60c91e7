"""Traces on disk, as zarr groups. docs/storage.md describes the format."""

from neutrino_lab.trace.storage.saving import save
from neutrino_lab.trace.storage.writing import TraceWriter

__all__ = ["TraceWriter", "save"]
