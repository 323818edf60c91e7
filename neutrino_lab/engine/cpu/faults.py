"""What goes wrong inside the executor, before it is reported with its place in the source."""

from neutrino_lab.ptx_syntax import Instruction, Module


class UnsupportedError(Exception):
    """An instruction cannot be decoded. The message, if any, says which part of it."""


class ThreadError(Exception):
    """One thread did something illegal. The message continues the sentence "Thread 3 ..."."""

    def __init__(self, lane: int, message: str) -> None:
        super().__init__(message)
        self.lane = int(lane)


def source_of(instruction: Instruction, module: Module) -> str:
    places = []
    location = instruction.location
    while location and location.line and location.file in module.files:
        places.append(f"{module.files[location.file]}:{location.line}")
        location = location.inlined_at
    return ", inlined at ".join(places) or f"PTX line {instruction.line}"
