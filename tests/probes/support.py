"""Write small probes, and read what they refuse or record."""

import textwrap

import numpy as np
import pytest

import neutrino_lab as lab
from tests.engine.support import probed

#: One load and one store for each thread.
COPY = "__global__ void copy(const int* x, int* y) { y[threadIdx.x] = x[threadIdx.x]; }"


def python_probe(body, options='pos="ld.global"', fields="value: nl.u64", kind="", top=""):
    """With one field and no `top`, the body starts on line 6."""
    lines = [f"@Map({kind})", "class seen:", _indented(fields), *([top] if top else [])]
    return "\n".join([*lines, f"@probe({options})", "def hook():", _indented(body), ""])


def toml_probe(snippet, position="ld.global", when="after"):
    """The snippet starts on line 7. It can use %NR0 and %NR1."""
    head = 'regs = 1\n[map.seen.regs]\nvalue = ["u64", "None"]\n[probe.hook]\n'
    return f'{head}pos = "{position}"\n{when} = """\n{snippet}\n"""\n'


def refusal(probe):
    with pytest.raises(lab.ProbeError) as caught:
        lab.load_probe(probe)
    return str(caught.value)


def rendered(line, marked, message, remedy, filename="<probe>"):
    """The error for a source line in which «» enclose what is to be underlined."""
    start, width = marked.index("«"), marked.index("»") - marked.index("«") - 1
    shown = f"    {unmarked(marked)}\n    {' ' * start}{'^' * max(width, 1)}"
    return f"{filename}, line {line}: {message}\n{shown}\n{remedy}"


def assert_refused(marked, message, remedy):
    """The whole error must be right, for a probe in which «» enclose the fault."""
    ((number, line),) = [each for each in enumerate(marked.split("\n"), 1) if "«" in each[1]]
    assert refusal(unmarked(marked)) == rendered(number, line, message, remedy)


def unmarked(text):
    return text.replace("«", "").replace("»", "")


def copied(probe, backend, values):
    """The launch in which thread `i` loads and stores `values[i]`."""
    values = np.asarray(values, np.int32)
    run, result = lab.Kernel(COPY, backend=backend)[1, len(values)], np.zeros_like(values)
    launch = probed(run, values, result, probe=probe)
    assert result.tolist() == values.tolist()
    return launch


def by_lane(launch, name="seen"):
    return launch.records(name).sort_values(["warp", "lane", "event"])


def _indented(text):
    return textwrap.indent(textwrap.dedent(text).strip("\n"), "    ")
