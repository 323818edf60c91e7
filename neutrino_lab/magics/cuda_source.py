"""%%neutrino_kernel: compile a cell of CUDA C++, and bind its kernels by name."""

import argparse
import keyword
import re
from typing import Any

from neutrino_lab.magics.cell_body import cell_number
from neutrino_lab.magics.registration import MagicParser

_PLACES = {"gpu": "the GPU", "cpu": "the CPU executor"}

PARSER = MagicParser(
    "neutrino_kernel",
    "Compile the cell as CUDA C++, and bind each __global__ function to its name as a Kernel.",
)
PARSER.add_argument(
    "--backend",
    choices=tuple(_PLACES),
    help="Where the kernels run. The default is the GPU, or the CPU executor where there is none.",
)


def run(shell: Any, options: argparse.Namespace, cell: str) -> None:
    from neutrino_lab import engine

    # The magic is line 1 of the cell, in the compiler's messages and in line tables.
    filename = f"In[{cell_number(shell)}]"
    kernels = engine.kernels("\n" + cell, filename=filename, backend=options.backend)
    variables = {name: _variable_name(name) for name in kernels}
    shell.push({variables[name]: kernel for name, kernel in kernels.items()})
    bound = [name if name == used else f"{name} as {used}" for name, used in variables.items()]
    place = _PLACES[next(iter(kernels.values())).backend]
    print(f"Defined {', '.join(bound)}, to run on {place}.")


def _variable_name(kernel: str) -> str:
    """C++ has names that Python cannot spell, such as `tile<16>`, `ops::add` and `pass`."""
    name = "_".join(re.findall(r"\w+", kernel))
    return name + "_" if keyword.iskeyword(name) else name
