"""`Origins`: what one run learns about the program at each launch."""

import sys
from threading import get_ident
from typing import NamedTuple

from neutrino_lab.engine.origins import ranges
from neutrino_lab.engine.origins.frames import Stacks
from neutrino_lab.trace.metadata import Origin, Tensor


class Mark(NamedTuple):
    """`tuner` names the autotuner that makes the launch, or is empty."""

    origin: Origin
    tuner: str


class Origins:
    """Make it on the thread that opens the block. Ask it on the thread that launches."""

    def __init__(self) -> None:
        self._stacks = Stacks()

    def mark(self) -> Mark:
        line, _, tuner = self._stacks.read(sys._getframe(1))
        return Mark(Origin(*line, ranges=ranges.names(get_ident())), tuner)

    def tensors(self, arguments: bytes) -> tuple[Tensor, ...]:
        return ()

    def settings(self, kernel: str) -> tuple[tuple[str, str], ...]:
        return ()

    def on_synchronize(self) -> None:
        """The program is about to wait for the whole device."""

    def close(self) -> list[str]:
        """Returns notes for the trace."""
        return []
