"""A device's peak rates, at its nominal clocks."""

from neutrino_lab.analysis.arithmetic import Operation
from neutrino_lab.trace.metadata import Device

#: Dense FLOPs of one SM in a cycle: f32, f64 and f16, and on its tensor cores f16 and f64.
_FLOPS = {
    "sm_75": (128, 4, 256, 1024, 0),
    "sm_80": (128, 64, 512, 2048, 128),
    "sm_86": (256, 4, 256, 1024, 0),
    "sm_89": (256, 4, 256, 1024, 0),
    "sm_90": (256, 128, 512, 4096, 256),
}
_TENSOR_SPEEDS = {"tf32": 0.5, "f16": 1, "bf16": 1} | dict.fromkeys(("s8", "u8", "e4m3", "e5m2"), 2)
_L1_BYTES = 128


def _sm_flops_per_cycle(device: Device, operation: Operation) -> float | None:
    if (rates := _FLOPS.get(device.arch.removesuffix("a"))) is None:
        return None
    f32, f64, f16, tensor, tensor_f64 = rates
    if not operation.shape:
        return {"f32": f32, "f64": f64}.get(operation.type, f16)
    speed = _TENSOR_SPEEDS.get(operation.type, 0)
    return (tensor_f64 if operation.type == "f64" else tensor * speed) or None


def flops_per_second(device: Device, operation: Operation) -> float | None:
    return _of_all_sms(device, _sm_flops_per_cycle(device, operation))


def l1_bytes_per_second(device: Device) -> float | None:
    return _of_all_sms(device, _L1_BYTES)


def dram_bytes_per_second(device: Device) -> float | None:
    """Its bus moves data on both edges of its clock."""
    khz = device.properties.get("memory_clock_rate", 0)
    return 2e3 * khz * device.properties.get("global_memory_bus_width", 0) / 8 or None


def _of_all_sms(device: Device, per_cycle: float | None) -> float | None:
    return (per_cycle or 0) * device.sm_count * (device.clock_khz or 0) * 1e3 or None
