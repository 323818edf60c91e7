"""Quantities as text."""


def binary_size(nbytes: int) -> str:
    """The size in the largest unit that states it exactly."""
    for unit, bits in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if nbytes % (1 << bits) == 0:
            return f"{nbytes >> bits:,} {unit}"
    return f"{nbytes:,} B"


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
