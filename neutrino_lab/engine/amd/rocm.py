"""Tell users of AMD GPUs what does not happen on their machine."""

from pathlib import Path

#: The device through which every ROCm program reaches its GPU.
_DRIVER = Path("/dev/kfd")


def rocm_notes() -> list[str]:
    """What a run should say, which is nothing on a machine without ROCm's driver."""
    note = (
        "This machine has an AMD GPU, and launches on AMD are not hooked, so they run unprobed. "
        "lab.instrument compiles probes into AMD assembly. That code is compiled and checked, and "
        "has never run on hardware."
    )
    return [note] if _DRIVER.exists() else []
