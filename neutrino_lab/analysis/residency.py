"""How many blocks of the original kernel fit on an SM."""

import math

from neutrino_lab.engine.cpu.schedule import BLOCKS_PER_SM, WARPS_PER_SM
from neutrino_lab.trace import Launch

_SCHEDULERS, _REGISTER_UNIT = 4, 8


def why_unknown(launch: Launch) -> str:
    """Empty if the launch's shape and its device are known."""
    if not launch.block_dim:
        return "it is not a launch of one kernel"
    return "" if launch.device.sm_count else "the trace does not describe its device"


def warps_per_block(launch: Launch) -> int:
    return -(-math.prod(launch.block_dim or (1,)) // launch.device.warp_size)


def warp_slots(launch: Launch) -> int:
    """Those of one SM."""
    threads = launch.device.properties.get("max_threads_per_multiprocessor")
    return threads // launch.device.warp_size if threads else WARPS_PER_SM


def block_limits(launch: Launch) -> dict[str, int]:
    """The blocks that each resource has room for. One that is unused or unknown is left out."""
    properties, variant = launch.device.properties, launch.info.variant
    warps = warps_per_block(launch)
    limits = {
        "block size": warp_slots(launch) // warps,
        "blocks per SM": properties.get("max_blocks_per_multiprocessor", BLOCKS_PER_SM),
    }
    if (used := registers(launch)) and (held := properties.get("max_registers_per_multiprocessor")):
        # A warp's registers all come from its own scheduler's quarter of the file.
        per_warp = _round_up(used, _REGISTER_UNIT) * launch.device.warp_size
        limits["registers"] = held // _SCHEDULERS // per_warp * _SCHEDULERS // warps
    shared = launch.info.shared_bytes + (variant.static_shared_bytes if variant else 0)
    if shared and (held := properties.get("max_shared_memory_per_multiprocessor")):
        shared += properties.get("reserved_shared_memory_per_block", 0)
        unit = 256 if launch.device.arch.startswith("sm_7") else 128
        limits["shared memory"] = held // _round_up(shared, unit)
    return limits


def resident_blocks(launch: Launch) -> int:
    """The driver also knows of barriers, clusters and the share of L1 that a kernel asks for."""
    return launch.info.resident_blocks or max(1, min(block_limits(launch).values()))


def registers(launch: Launch) -> int | None:
    described = launch.info.variant or launch.code
    return described.registers if described else None


def probe_effect(launch: Launch) -> list[str]:
    original, probed = launch.info.resident_blocks, launch.info.probed_resident_blocks
    if not (original and probed) or original == probed:
        return []
    return [
        f"The probe changed the blocks that fit on an SM from {original} to {probed}. Theoretical "
        "figures are the original kernel's, and measured ones the probed kernel's."
    ]


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit
