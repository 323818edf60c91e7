"""A launch on its way into the trace."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from neutrino_lab.engine.arena import Region
from neutrino_lab.engine.series import Bytes, Grant
from neutrino_lab.errors import NeutrinoError
from neutrino_lab.trace.launch import Launch, Map
from neutrino_lab.trace.metadata import LaunchInfo, Origin, Tensor
from neutrino_lab.trace.ranks import this_process

_STILL_RUNNING = "It was still running when the cell stopped, so its records are lost."


class Lease(NamedTuple):
    grant: Grant
    region: Region


@dataclass(eq=False, slots=True)
class Ticket:
    """It is to be probed if it has an `argument`.

    Launches share their `info`, and `details` has the fields that are this one's own. Each of the
    `timings` makes a row, and sets further fields. They are None until the device has reported.

    Each object that outlives a launch brings the program's next full garbage collection closer.
    So the values of `details` are mostly what the collector ignores, and `unread` stands for
    `maps` until they are needed.
    """

    info: LaunchInfo
    origin: Origin
    details: dict[str, Any]
    argument: bytes | None = None
    lease: Lease | None = None
    grant: Grant | None = None
    timings: list[dict[str, Any]] | None = None
    unread: Bytes | None = None
    _maps: dict[str, Map] | None = None

    @property
    def maps(self) -> dict[str, Map] | None:
        if self.unread is not None and self.grant:
            self.maps = self.grant.fixed_maps(self.unread)
        return self._maps

    @maps.setter
    def maps(self, maps: dict[str, Map] | None) -> None:
        self._maps, self.unread = maps, None

    def skip(self, reason: str) -> None:
        """Its region, if it still has one, may hold records. So that is not used again."""
        self.details |= _skipped(reason)
        self.argument = self.lease = self.maps = None

    def name_tensors(self, tensors: tuple[Tensor, ...]) -> None:
        self.details["address_space"] = replace(self.details["address_space"], tensors=tensors)

    @staticmethod
    def launches(tickets: Iterable["Ticket"]) -> Iterator[Launch]:
        process = dict(zip(("rank", "host"), this_process(), strict=True))
        for ticket in tickets:
            fields = {**vars(ticket.info), "origin": ticket.origin, **ticket.details, **process}
            if ticket.lease:
                fields |= _skipped(_STILL_RUNNING)
            # A copy that the device never reported was empty, or failed.
            for timing in ticket.timings or [{}] * (ticket.info.activity == "kernel"):
                info = _info(fields | timing)
                if not ticket.lease and ticket.grant and (maps := ticket.maps):
                    yield Launch(info, ticket.grant.code, maps, ticket.grant.probe.sources)
                else:
                    yield Launch(info)


def explain(error: Exception) -> str:
    """Why a launch was skipped, or its records lost."""
    if isinstance(error, NeutrinoError):
        return str(error)
    if isinstance(error, MemoryError):
        return (
            "The host has no memory for its records. Lower --max-bytes, or choose kernels with -k."
        )
    return f"neutrino_lab failed on it ({type(error).__name__}: {error}). Please report this."


def _skipped(reason: str) -> dict[str, Any]:
    unset = dict.fromkeys(("route", "probed_resident_blocks"))
    return {"status": "skipped", "reason": reason, "sample": 1, **unset}


def _info(fields: dict[str, Any]) -> LaunchInfo:
    """A frozen class's constructor is slow, at thousands of launches a cell."""
    info = object.__new__(LaunchInfo)
    object.__setattr__(info, "__dict__", fields)
    return info
