"""Which addresses a kernel may touch.

The driver cannot list allocations, but it says which one holds an address. An access that strays
far faults. So we look only for the unallocated slack around what the arguments point into.
"""

from neutrino_lab.engine.cuda.driver import Driver

#: The GPU maps memory in blocks, and the driver packs small allocations into them at this step.
_BLOCK_BYTES, _STEP_BYTES = 2 << 20, 256
_BYTES_BEFORE, _BYTES_AFTER = 1 << 10, 16 << 10
_POINTERS = range(1 << 16, 1 << 57)
_END = 1 << 62
Stretch = tuple[int, int]


def allowed_pieces(driver: Driver, arguments: bytes) -> tuple[Stretch, ...]:
    """The start and size of pieces that cover everything but that slack."""
    found: list[Stretch] = []
    for word in memoryview(arguments)[: len(arguments) // 8 * 8].cast("Q"):
        is_new = word in _POINTERS and not any(start <= word < end for start, end in found)
        if is_new and (allocation := _holder(driver, word)):
            found.append(allocation)
    pieces, covered = [], 0
    for start, end in sorted(hole for each in found for hole in _slack(driver, *each)):
        if start > covered:
            pieces.append((covered, start - covered))
        covered = max(covered, end)
    return (*pieces, (covered, _END - covered))


def _slack(driver: Driver, start: int, end: int) -> list[Stretch]:
    lowest = max(start - _BYTES_BEFORE, start - start % _BLOCK_BYTES)
    highest = min(end + _BYTES_AFTER, end + -end % _BLOCK_BYTES)
    # The host's memory can be registered at any address, with more of it close by.
    if (lowest, highest) == (start, end) or driver.is_on_host(start):
        return []
    below = (_holder(driver, at) for at in range(start - _STEP_BYTES, lowest - 1, -_STEP_BYTES))
    above = (_holder(driver, at) for at in range(end + -end % _STEP_BYTES, highest, _STEP_BYTES))
    lowest = next(filter(None, below), (0, lowest))[1]
    highest = next(filter(None, above), (highest, 0))[0]
    return [hole for hole in ((lowest, start), (end, highest)) if hole[0] < hole[1]]


def _holder(driver: Driver, address: int) -> Stretch | None:
    status, start, size = driver.types.cuMemGetAddressRange(address)
    return None if status else (int(start), int(start) + size)
