"""What a map holds, as its user declared it. How it is stored is in `layout`."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal

Level = Literal["thread", "warp"]
MapType = Literal["array", "ring", "hash"]
#: What a hash map does with a field. The fields of other maps are values.
Role = Literal["value", "key", "sum", "min", "max", "histogram"]
#: A histogram counts values by their bit length: 0, 1, 2–3, 4–7 and so on.
HISTOGRAM_BUCKETS = 65

#: The values of `nl.kind`, in order.
ACCESS_KINDS = ("load", "store", "atomic")


class Type(StrEnum):
    PRED = "pred"
    U32 = "u32"
    S32 = "s32"
    U64 = "u64"
    S64 = "s64"
    F32 = "f32"
    F64 = "f64"

    @property
    def bits(self) -> int:
        return 1 if self is Type.PRED else int(self[1:])

    @property
    def is_signed(self) -> bool:
        return self[0] == "s"

    @property
    def is_float(self) -> bool:
        return self[0] == "f"


class Unit(StrEnum):
    """What a value measures. The compiler infers it from how the value was made."""

    NONE = ""
    CLOCK = "clock"  # a reading of the SM's cycle counter
    TIME = "time"  # a reading of the GPU-wide timer
    ELAPSED = "elapsed"  # cycles since the warp started
    CYCLES = "cycles"
    NANOSECONDS = "ns"
    ADDRESS = "address"
    BYTES = "bytes"
    SITE = "site"  # a row of `Launch.sites`
    KIND = "kind"  # an index into ACCESS_KINDS
    REGION = "region"  # an index into `KernelCode.regions`
    FLOPS = "flops"


@dataclass(frozen=True)
class Field:
    name: str
    type: Type
    per_lane: bool
    unit: Unit = Unit.NONE
    role: Role = "value"


@dataclass(frozen=True)
class MapSchema:
    """`cap` limits the records of each thread or warp, by `level`. None is no limit.

    An array keeps the first records and a ring the latest. A hash map is one table for the whole
    launch, with room for `cap` keys of at most 64 bits. Each thread or warp adds to it.
    """

    name: str
    level: Level
    cap: int | None
    fields: tuple[Field, ...]
    type: MapType = "array"

    @property
    def has_lanes(self) -> bool:
        return any(field.per_lane for field in self.fields)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> MapSchema:
        """The inverse of `dataclasses.asdict`."""
        fields = tuple(
            Field(**{**field, "type": Type(field["type"]), "unit": Unit(field["unit"])})
            for field in data["fields"]
        )
        return cls(**{**data, "fields": fields})
