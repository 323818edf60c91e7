"""Measured FLOPs and bytes, against the device's peaks."""

from collections import Counter
from operator import add

import numpy as np
import pandas as pd

from neutrino_lab.analysis import peaks, work
from neutrino_lab.analysis.arithmetic import Operation
from neutrino_lab.analysis.batching import merge_batches
from neutrino_lab.analysis.cache import cache
from neutrino_lab.analysis.required import builtin_map, required_map
from neutrino_lab.analysis.results import described
from neutrino_lab.analysis.tensors import AMOUNTS, tensors
from neutrino_lab.errors import TraceError
from neutrino_lab.trace import Batch, Launch

_UNITS = {"flops": "FLOP", "bytes": "bytes", "intensity": "FLOP/byte"}
_UNITS |= dict.fromkeys(("flops_rate", "peak_flops_rate"), "FLOP/s")
_UNITS |= dict.fromkeys(("bytes_rate", "peak_bytes_rate"), "bytes/s")
_FIELDS = {"gmem_bytes": None, "dmat": ["nbytes"], "overview": ["nbytes", "is_shared", "weight"]}


def roofline(
    launch: Launch, *, duration_us: float | None = None, model_l2: bool = False
) -> pd.DataFrame:
    """A row for each kind of arithmetic and each `level` of memory.

    Needs `overview`, or both of: `gmem_bytes` or `dmat`, and `flops` or `tensorop_count`. Rates
    use `duration_us`: pass the unprobed time, as the launch's own includes its probes. The bytes
    of DRAM are at most each known tensor's size, or with `model_l2` the misses in `cache`'s model.
    `bound` names the lower roof, and `share_of_roof` is how near to it the kernel came.
    """
    byte_map = required_map(launch, "roofline", *_FIELDS)
    flop_map = required_map(launch, "roofline", *work.OPERATION_MAPS)
    if duration_us is not None and not (isinstance(duration_us, int | float) and duration_us > 0):
        raise TraceError(f"duration_us must be a number above 0, not {duration_us!r}.")
    device, scale = launch.device, launch.block_count / len(launch.recorded_blocks)
    nbytes = merge_batches(launch, byte_map, _FIELDS[byte_map], _batch_bytes, add)
    levels = [
        ("L1", nbytes, peaks.l1_bytes_per_second(device)),
        (*_dram(launch, nbytes, scale, model_l2), peaks.dram_bytes_per_second(device)),
    ]
    by_pipe = Counter[Operation]()
    for each, (_, flops) in work.operation_counts(launch, flop_map).items():
        by_pipe[Operation(each.type, 0, each.shape and "tensor")] += flops
    pipes = [
        (f"{each.shape} {each.type}".strip(), flops, peaks.flops_per_second(device, each))
        for each, flops in by_pipe.most_common()
    ]
    rows = [
        (*pipe, *level) for pipe in pipes or [("none", 0, None)] * bool(nbytes) for level in levels
    ]
    types = {"flops": "int64", "bytes": "int64"}
    types |= {"peak_flops_rate": "Float64", "peak_bytes_rate": "Float64"}
    columns = ["arithmetic", "flops", "peak_flops_rate", "level", "bytes", "peak_bytes_rate"]
    frame = pd.DataFrame(rows, columns=columns).astype(types)

    micros = duration_us or launch.duration_us
    per_second = pd.Series(scale * 1e6 / micros if micros else None, frame.index, "Float64")
    frame["intensity"] = frame["flops"] / frame["bytes"].astype("Float64").where(frame["bytes"] > 0)
    frame["flops_rate"], frame["bytes_rate"] = (frame[x] * per_second for x in ("flops", "bytes"))
    computing = (frame["flops"] / frame["peak_flops_rate"]).mask(frame["flops"] == 0, 0)
    moving = frame["bytes"] / frame["peak_bytes_rate"]
    frame["bound"] = (computing > moving).map({True: "compute", False: "memory"}).astype("string")
    frame["share_of_roof"] = np.maximum(computing, moving) * per_second

    notes = ["Peaks are dense, and at the nominal clocks."]
    only_tensor = "Only tensor-core FLOPs are counted. Use -p flops for all."
    notes.append(only_tensor if flop_map == "tensorop_count" else work.STATIC_FLOPS)
    if not duration_us and micros:
        notes.append("Rates are of the probed kernel's time. Pass duration_us for the original's.")
    order = ["arithmetic", "level", *_UNITS, "bound", "share_of_roof"]
    return described(frame[order], launch, [byte_map, flop_map], _UNITS, notes)


def _dram(launch: Launch, nbytes: int, scale: float, model_l2: bool) -> tuple[str, int]:
    """No probe sees the caches, so the level's name states what is assumed of them."""
    if model_l2:
        if not (missed := cache(launch)["dram_bytes"]).size and nbytes:
            raise TraceError("model_l2 needs the size of the L2, which this device does not give.")
        return "DRAM, by a model of L2", int(missed.sum())
    if not (launch.info.address_space.tensors and builtin_map(launch, "dmat", "overview")):
        return "DRAM, if nothing is cached", nbytes
    traffic = tensors(launch)
    sizes = traffic["size_bytes"].to_numpy(float, na_value=np.inf) / scale
    moved = np.minimum(traffic[AMOUNTS].to_numpy(), sizes[:, None])
    return "DRAM, if each tensor moves once", round(moved.sum())


def _batch_bytes(batch: Batch) -> int:
    fields = batch.fields
    if "nbytes" not in fields:
        return int((fields["sync_bytes"] + fields["async_bytes"])[batch.active].sum())
    weights = fields.get("weight", 1) * (fields.get("is_shared", 0) == 0)
    return int((work.event_bytes(batch) * weights).sum())
