"""%%neutrino_probe defines a probe, and %neutrino_probes lists those that have a name."""

import argparse
import re
from typing import Any

from neutrino_lab.magics.cell_body import cell_number
from neutrino_lab.magics.registration import MagicParser


def _probe_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w-]*", text):
        raise argparse.ArgumentTypeError(f"needs a name such as 'my_probe', not '{text}'")
    return text


PARSER = MagicParser("neutrino_probe", "Compile the cell, in Python or TOML, as the probe NAME.")
PARSER.add_argument(
    "name",
    nargs="?",
    type=_probe_name,
    metavar="NAME",
    help="What -p and lab.profile will call it. Running the cell again replaces it.",
)
PARSER.add_argument("--ir", action="store_true", help="Print the probe's IR.")

LIST_PARSER = MagicParser(
    "neutrino_probes", "List the built-in probes and those that cells defined.", has_body=False
)


def run(shell: Any, options: argparse.Namespace, cell: str) -> None:
    from neutrino_lab.probes.loading import define_probe

    if not options.name:
        PARSER.error("give the probe a name, as in %%neutrino_probe my_probe")
    # The magic is line 1 of the cell.
    probe = define_probe(options.name, cell, f"In[{cell_number(shell)}]", first_line=2)
    maps = ", ".join(schema.name for schema in probe.maps)
    usage = f"Defined {probe.name}, which saves to {maps}. Run it with %%neutrino -p {probe.name}"
    print(probe if options.ir else usage)


def list_probes(*_: object) -> None:
    from neutrino_lab.probes.loading import builtin_names, defined_names, load_probe, summary

    groups = {"Built in:": builtin_names(), "Defined in this notebook:": defined_names()}
    width = max(len(name) for names in groups.values() for name in names)
    for title, names in groups.items():
        if names:
            rows = (f"  {name:{width}}  {summary(load_probe(name))}".rstrip() for name in names)
            print(title, *rows, sep="\n")
