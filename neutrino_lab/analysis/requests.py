"""Each site's requests to global or to shared memory, and what they cost."""

from functools import partial

import numpy as np
import pandas as pd

from neutrino_lab.analysis import request_costs as costs
from neutrino_lab.analysis.batching import merge_batches
from neutrino_lab.analysis.compiling import Integers, lane_rows
from neutrino_lab.probes.schema import ACCESS_KINDS
from neutrino_lab.trace import Batch, Launch

_NAMES = ["requests", "bytes", "cost", "ideal", "waste", "address", "stride", "width", "kind"]
_KIND = costs.COLUMNS
_SHARED_MODES = np.array([costs.SHARED_LOAD, costs.SHARED_STORE, costs.SHARED_SERIAL])


def site_requests(launch: Launch, name: str, *, shared: bool) -> pd.DataFrame:
    """A row for each site that moved bytes. A bulk copy has bytes, and no requests.

    `address`, `stride` and `width` are those of the site's most wasteful request.
    """
    opcodes = [site.opcode for site in launch.code.sites] if launch.code else []
    fixed = np.array([_fixed_mode(opcode, shared) for opcode in opcodes], np.int64)
    fields = ["site", "kind", "addr", "nbytes", *["is_shared", "weight"] * (name == "overview")]
    tally = merge_batches(launch, name, fields, partial(_tally, fixed, shared), _merge)
    frame = pd.DataFrame(tally, columns=_NAMES).rename_axis("site")
    frame["kind"] = pd.Categorical.from_codes(frame["kind"], pd.Index(ACCESS_KINDS))
    return frame[frame["bytes"] > 0]


def _fixed_mode(opcode: str, shared: bool) -> int:
    """The mode of a site whose kind does not decide it."""
    if ".bulk" in opcode:
        return costs.BULK
    if not shared:
        return costs.GLOBAL
    if opcode.startswith(("cp.async", "LDGSTS")):
        return costs.SHARED_SERIAL
    # Each matrix takes a turn of its own, as a store's quarter of a warp does.
    return costs.SHARED_STORE if opcode.startswith(("ldmatrix", "LDSM")) else costs.IGNORED


def _tally(fixed: Integers, shared: bool, batch: Batch) -> Integers:
    fields, tally = batch.fields, np.zeros((len(fixed), len(_NAMES)), np.int64)
    sites, kinds = fields["site"], fields["kind"]
    modes = np.where(fixed[sites] == costs.IGNORED, _SHARED_MODES[kinds], fixed[sites])
    if "is_shared" in fields:
        modes[fields["is_shared"] != shared] = costs.IGNORED
    counted = modes != costs.IGNORED
    tally[sites[counted], _KIND] = kinds[counted]
    weights = fields["weight"] if "weight" in fields else np.ones(len(batch), np.int64)
    addresses, sizes = lane_rows(fields["addr"]), lane_rows(fields["nbytes"], narrow=True)
    masks = batch.mask.view(np.int64)
    costs.tally_requests(costs.Requests(addresses, sizes, masks, sites, modes, weights), tally)
    return tally


def _merge(total: Integers, part: Integers) -> Integers:
    worse = part[:, costs.WASTE] > total[:, costs.WASTE]
    total[:, : costs.WASTE] += part[:, : costs.WASTE]
    total[worse, costs.WASTE : _KIND] = part[worse, costs.WASTE : _KIND]
    total[:, _KIND] |= part[:, _KIND]
    return total
