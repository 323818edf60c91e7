"""The IPython extension. Loading it imports nothing heavy: each magic does that when it runs."""

from typing import Any

from neutrino_lab.magics import cuda_source, probe_source, profiling
from neutrino_lab.magics.registration import register


def load_ipython_extension(shell: Any) -> None:
    """Register the magics, and the explorer as the display of a Trace."""
    register(shell, profiling.PARSER, profiling.run)
    register(shell, cuda_source.PARSER, cuda_source.run)
    register(shell, probe_source.PARSER, probe_source.run)
    register(shell, probe_source.LIST_PARSER, probe_source.list_probes)
    shell.display_formatter.ipython_display_formatter.for_type_by_name(
        "neutrino_lab.trace.trace", "Trace", profiling.show
    )
