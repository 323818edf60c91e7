"""Kernels that users write in a cell: compile them, pass their arguments, and run them."""

from neutrino_lab.engine.kernel.kernel import Kernel, kernels

__all__ = ["Kernel", "kernels"]
