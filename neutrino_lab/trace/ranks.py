"""Which process of a job this is."""

import os
import socket
import sys

#: Set by torchrun, Open MPI, MPICH and Slurm. An inner launcher's comes before an outer one's.
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID")


def this_process() -> tuple[int | None, str]:
    """The rank and the host, or None and "" outside a job."""
    group = sys.modules.get("torch.distributed")
    if group and group.is_available() and group.is_initialized():
        return group.get_rank(), socket.gethostname()
    for name in _RANK_VARIABLES:
        if (value := os.environ.get(name, "")).isdecimal():
            return int(value), socket.gethostname()
    return None, ""
