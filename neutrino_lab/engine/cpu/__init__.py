"""Runs PTX on the CPU, with the warps, memory spaces and faults of a GPU."""

from neutrino_lab.engine.cpu.memory import Memory
from neutrino_lab.engine.cpu.program import Program
from neutrino_lab.engine.cpu.schedule import SCHEDULE, SM_COUNT, Shape

__all__ = ["SCHEDULE", "SM_COUNT", "Memory", "Program", "Shape"]
