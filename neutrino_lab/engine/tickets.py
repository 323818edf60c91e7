"""A launch on its way into the trace."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from neutrino_lab.engine.arena import Region
from neutrino_lab.engine.series import Bytes, Grant
from neutrino_lab.errors import NeutrinoError
from neutrino_lab.trace.launch import Launch, Map
from neutrino_lab.trace.metadata import AddressSpace, LaunchInfo, Origin, Status, Tensor
from neutrino_lab.trace.ranks import this_process

_STILL_RUNNING = "It was still running when the cell stopped, so its records are lost."
_OWN_FIELDS = "status", "reason", "hook_us", "address_space", "map_bytes"
_SKIPPED = {"status": "skipped", "sample": 1, "route": None, "probed_resident_blocks": None}


class Lease(NamedTuple):
    grant: Grant
    region: Region


@dataclass(eq=False, slots=True)
class Ticket:
    """It is to be probed if it has an `argument`.

    Launches share their `info`. The fields from `status` to `map_bytes` are this one's own, where
    they are set. Each of the `timings` makes a row, and sets further fields. They are None until
    the device has reported.

    Each object that outlives a launch brings the program's next full garbage collection closer.
    So those fields are slots and not a dict, and `unread` stands for `maps` until they are needed.
    """

    info: LaunchInfo
    origin: Origin
    status: Status | None = None
    reason: str | None = None
    hook_us: float | None = None
    address_space: AddressSpace | None = None
    map_bytes: int | None = None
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
        self.status, self.reason = "skipped", reason
        self.argument = self.lease = self.maps = None

    def name_tensors(self, tensors: tuple[Tensor, ...]) -> None:
        assert self.address_space is not None
        self.address_space = replace(self.address_space, tensors=tensors)

    @staticmethod
    def launches(tickets: Iterable["Ticket"]) -> Iterator[Launch]:
        process = dict(zip(("rank", "host"), this_process(), strict=True))
        for ticket in tickets:
            fields = {**vars(ticket.info), "origin": ticket.origin, **process}
            for name in _OWN_FIELDS:
                if (value := getattr(ticket, name)) is not None:
                    fields[name] = value
            if ticket.lease:
                fields["reason"] = _STILL_RUNNING
            if ticket.lease or ticket.status == "skipped":
                fields |= _SKIPPED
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


def _info(fields: dict[str, Any]) -> LaunchInfo:
    """A frozen class's constructor is slow, at thousands of launches a cell."""
    info = object.__new__(LaunchInfo)
    object.__setattr__(info, "__dict__", fields)
    return info
