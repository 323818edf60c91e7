"""Compile the Python probe language to the IR. The source is parsed, and never executed."""

from neutrino_lab.probes.frontend.program import compile_python

__all__ = ["compile_python"]
