"""The traffic of each of the user's tensors."""

import math
from functools import partial
from operator import iadd

import numpy as np
import pandas as pd

from neutrino_lab.analysis.batching import merge_batches
from neutrino_lab.analysis.compiling import Integers, compiled, count_up_to, next_lane
from neutrino_lab.analysis.lane_spans import Accesses, access_field_names, event_span, lane_size
from neutrino_lab.analysis.required import required_map
from neutrino_lab.analysis.results import described
from neutrino_lab.analysis.tensor_index import TensorIndex, owner_of
from neutrino_lab.probes.schema import ACCESS_KINDS
from neutrino_lab.trace import Batch, Launch

AMOUNTS = [f"{kind}_bytes" for kind in ACCESS_KINDS]


def tensors(launch: Launch) -> pd.DataFrame:
    """A row for each tensor that the kernel touched. Needs `dmat` or `overview`.

    `size_bytes` is the tensor's own size, and `passes` its traffic over that. Accesses to no known
    tensor have a last row with no name.
    """
    name = required_map(launch, "tensors", "dmat", "overview")
    known = launch.info.address_space.tensors
    count = partial(_batch_traffic, TensorIndex.of(known))
    traffic = merge_batches(launch, name, access_field_names(launch, name), count, iadd)
    sizes = [math.prod(tensor.shape) * tensor.itemsize for tensor in known]
    columns = {
        "tensor": pd.array([*(tensor.name for tensor in known), None], "string"),
        "shape": [*(tensor.shape for tensor in known), None],
        "dtype": pd.array([*(tensor.dtype for tensor in known), None], "string"),
        "size_bytes": pd.array([*sizes, None], "Int64"),
    }
    frame = pd.DataFrame(columns | dict(zip(AMOUNTS, traffic.T, strict=True)))
    frame = frame[traffic.any(1)].reset_index(drop=True)
    frame["passes"] = frame[AMOUNTS].sum(axis=1) / frame["size_bytes"]
    return described(frame, launch, [name], dict.fromkeys(["size_bytes", *AMOUNTS], "bytes"))


def _batch_traffic(index: TensorIndex, batch: Batch) -> Integers:
    traffic = np.zeros((len(index.layouts) + 1, len(ACCESS_KINDS)), np.int64)
    _add_traffic(Accesses.of(batch), index, traffic)
    return traffic


@compiled
def _add_traffic(accesses: Accesses, index: TensorIndex, traffic: Integers) -> None:
    addresses, sizes, edges = accesses.addresses, accesses.sizes, index.edges[:-1]
    for event, mask in enumerate(accesses.masks):
        low, high, total = event_span(addresses, sizes, mask, event)
        kind, weight = accesses.kinds[event], accesses.weights[event]
        piece = count_up_to(edges, low)
        is_vacant = index.firsts[piece] == index.firsts[piece + 1]
        owner = -1 if is_vacant else index.candidates[index.firsts[piece]]
        if high <= index.edges[piece] and (is_vacant or index.layouts[owner, 2]):
            traffic[owner, kind] += weight * total
            continue
        while mask:
            lane, mask = next_lane(mask)
            size = lane_size(sizes, event, lane)
            if size:
                address = addresses[event, lane]
                here = piece
                if address >= index.edges[piece]:
                    here = count_up_to(edges, address)
                traffic[owner_of(address, index, here), kind] += weight * size
