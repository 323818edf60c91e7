"""Find the tensor and the element that an address belongs to."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from neutrino_lab.analysis.compiling import Integers, compiled, count_up_to, inlined
from neutrino_lab.analysis.required import check_launch
from neutrino_lab.errors import TraceError
from neutrino_lab.trace import Launch
from neutrino_lab.trace.metadata import Tensor


class TensorIndex(NamedTuple):
    """Memory cut at `edges` into pieces, with the tensors that reach into each.

    Those of piece `i`, which ends at `edges[i]`, are `candidates[firsts[i]:firsts[i + 1]]`.
    `layouts` has each tensor's lowest address, item size and whether it has no gaps, and then the
    stride and size of each dimension, the widest first.
    """

    edges: Integers
    firsts: Integers
    candidates: Integers
    layouts: Integers

    @classmethod
    def of(cls, tensors: Sequence[Tensor]) -> "TensorIndex":
        """Where views overlap, the one that is listed first wins."""
        rank = max((len(tensor.shape) for tensor in tensors), default=0)
        layouts = np.zeros((len(tensors), 3 + 2 * rank), np.int64)
        spans = np.array([_span(tensor) for tensor in tensors], np.int64).reshape(-1, 2)
        for layout, tensor, (low, high) in zip(layouts, tensors, spans, strict=True):
            axes = [(abs(tensor.strides[axis]), tensor.shape[axis]) for axis in _axes(tensor)]
            is_dense = np.prod([size for _, size in axes]) * tensor.itemsize == high - low
            layout[: 3 + 2 * len(axes)] = low, tensor.itemsize, is_dense, *np.ravel(axes)
        edges = np.r_[np.unique(spans), np.iinfo(np.int64).max]
        reaches = (spans[:, 0] < edges[:, None]) & (edges[:, None] <= spans[:, 1])
        firsts = np.r_[0, reaches.sum(1).cumsum()]
        return cls(edges, firsts, np.ascontiguousarray(reaches.nonzero()[1]), layouts)


def locate(launch: Launch, addresses: ArrayLike) -> pd.DataFrame:
    """A row for each address, with the name of its `tensor` and the `index` of its element.

    Both are missing for an address in no tensor that was known at the launch.
    """
    check_launch(launch)
    given = np.ravel(addresses)
    if given.size and given.dtype.kind not in "iu":
        raise TraceError(f"addresses must be integers, not {given.dtype}. Use launch.records().")
    given, tensors = given.astype(np.int64), launch.info.address_space.tensors
    _find_owners(given, TensorIndex.of(tensors), owners := np.empty_like(given))
    names, indices = np.full(len(given), None), np.full(len(given), None)
    for owner in np.unique(owners[owners >= 0]):
        rows, tensor = np.flatnonzero(owners == owner), tensors[owner]
        names[rows] = tensor.name
        indices[rows] = np.fromiter(map(tuple, _elements(tensor, given[rows]).tolist()), object)
    return pd.DataFrame({"address": given, "tensor": pd.array(names, "string"), "index": indices})


def element_name(launch: Launch, address: int) -> str:
    """Such as `out[3, 17]`, or else the address."""
    _, tensor, index = locate(launch, [address]).iloc[0]
    return f"{address:#x}" if index is None else f"{tensor}{list(index) or ''}"


@inlined
def owner_of(address: int, index: TensorIndex, piece: int) -> int:
    """The tensor with an element at `address`, which lies in `piece`, or -1."""
    for at in range(index.firsts[piece], index.firsts[piece + 1]):
        tensor: int = index.candidates[at]
        rest = address - index.layouts[tensor, 0]
        for column in range(3, index.layouts.shape[1], 2):
            stride = index.layouts[tensor, column]
            if stride and rest >= stride:
                rest -= min(rest // stride, index.layouts[tensor, column + 1] - 1) * stride
        if rest < index.layouts[tensor, 1]:
            return tensor
    return -1


@compiled
def _find_owners(addresses: Integers, index: TensorIndex, owners: Integers) -> None:
    for row in range(len(addresses)):
        owners[row] = owner_of(addresses[row], index, count_up_to(index.edges[:-1], addresses[row]))


def _axes(tensor: Tensor) -> list[int]:
    """Those along which the address changes, the widest first."""
    moving = (i for i, size in enumerate(tensor.shape) if size > 1 and tensor.strides[i])
    return sorted(moving, key=lambda axis: -abs(tensor.strides[axis]))


def _span(tensor: Tensor) -> tuple[int, int]:
    if 0 in tensor.shape:
        return tensor.address, tensor.address
    reach = [(tensor.shape[axis] - 1) * tensor.strides[axis] for axis in _axes(tensor)]
    low = tensor.address + sum(each for each in reach if each < 0)
    return low, low + sum(map(abs, reach)) + tensor.itemsize


def _elements(tensor: Tensor, addresses: Integers) -> Integers:
    indices = np.zeros((len(addresses), len(tensor.shape)), np.int64)
    rest = addresses - _span(tensor)[0]
    for axis in _axes(tensor):
        stride, last = tensor.strides[axis], tensor.shape[axis] - 1
        steps = np.minimum(rest // abs(stride), last)
        indices[:, axis], rest = steps if stride > 0 else last - steps, rest - steps * abs(stride)
    return indices
