"""Which blocks and which sites a run records."""

import numbers
import re
from collections.abc import Sequence
from dataclasses import dataclass

from neutrino_lab.errors import NeutrinoError
from neutrino_lab.probes.sampling import LARGEST_SAMPLE

Names = str | Sequence[str] | None
#: A file and line, then those of each call that it was inlined into.
Frames = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class LineRange:
    """`file` is the end of a path, or empty for any."""

    file: str
    first: int
    last: int

    @classmethod
    def parse(cls, text: str) -> "LineRange":
        match = re.fullmatch(r"(?:(.*):)?\s*(\d+)\s*(?:[-–]\s*(\d+))?", str(text).strip())
        if not match or not 0 < int(match[2]) <= int(match[3] or match[2]):
            raise NeutrinoError(
                f"'{text}' is no range of lines. Write FILE:FIRST-LAST, as in k.cu:10-20."
            )
        return cls((match[1] or "").removeprefix("./"), int(match[2]), int(match[3] or match[2]))

    def __str__(self) -> str:
        last = f"-{self.last}" if self.last > self.first else ""
        return f"{self.file}:{self.first}{last}".removeprefix(":")

    def holds(self, frames: Frames) -> bool:
        return any(
            self.first <= line <= self.last
            and (not self.file or f"/{file}".endswith(f"/{self.file}"))
            for file, line in frames
        )


@dataclass(frozen=True)
class Focus:
    """A site is kept if it is in any of `lines` and `regions`, if given, and in none excluded."""

    sample: int = 1
    lines: tuple[LineRange, ...] = ()
    exclude_lines: tuple[LineRange, ...] = ()
    regions: tuple[str, ...] = ()
    exclude_regions: tuple[str, ...] = ()

    @classmethod
    def parse(
        cls,
        sample: int | None,
        lines: Names,
        exclude_lines: Names,
        region: Names,
        exclude_region: Names,
    ) -> "Focus":
        sample = 1 if sample is None else sample
        if not isinstance(sample, numbers.Integral) or not 1 <= sample <= LARGEST_SAMPLE:
            raise NeutrinoError(
                f"sample must be an integer from 1 to {LARGEST_SAMPLE:,}, and not {sample!r}. "
                "With 16, one block in 16 is recorded."
            )
        kept, dropped = (
            tuple(map(LineRange.parse, _many(each))) for each in (lines, exclude_lines)
        )
        return cls(int(sample), kept, dropped, _many(region), _many(exclude_region))

    @property
    def chooses_sites(self) -> bool:
        return bool(self.lines or self.exclude_lines or self.regions or self.exclude_regions)

    def keeps(self, frames: Frames, regions: Sequence[str]) -> bool:
        def is_within(lines: tuple[LineRange, ...], names: tuple[str, ...]) -> bool:
            return any(each.holds(frames) for each in lines) or any(
                name in regions for name in names
            )

        is_chosen = not (self.lines or self.regions) or is_within(self.lines, self.regions)
        return is_chosen and not is_within(self.exclude_lines, self.exclude_regions)


def _many(names: Names) -> tuple[str, ...]:
    return (
        () if names is None else tuple(names) if isinstance(names, list | tuple) else (str(names),)
    )
