"""Traces on disk, as zarr groups. docs/storage.md describes the format."""

from neutrino_lab.trace.storage.reading import read
from neutrino_lab.trace.storage.writing import TraceWriter, save

__all__ = ["TraceWriter", "read", "save"]
