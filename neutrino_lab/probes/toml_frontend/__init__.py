"""Compile the original Neutrino's TOML probes, whose code is PTX, to the IR."""

from neutrino_lab.probes.toml_frontend.program import compile_toml

__all__ = ["compile_toml"]
