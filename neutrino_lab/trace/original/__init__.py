"""Traces that the original Neutrino wrote: a folder with a log, a probe and a file per launch."""

from neutrino_lab.trace.original.reading import is_run, read

__all__ = ["is_run", "read"]
