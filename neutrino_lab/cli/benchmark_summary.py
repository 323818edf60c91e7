"""What the command prints after `--benchmark`."""

from pathlib import Path

import pandas as pd

from neutrino_lab.engine.whole_process import TABLE_SUFFIX

_NAME_WIDTH = 60


def of_benchmark(folder: Path) -> str:
    """The tables of all processes as one, and below it the reason for each missing figure."""
    paths = sorted(folder.glob(f"*{TABLE_SUFFIX}"))
    tables = {path.name.removesuffix(TABLE_SUFFIX): pd.read_csv(path) for path in paths}
    table = pd.concat(tables, names=["process"]).reset_index("process")
    table["kernel"] = table["kernel"].str[:_NAME_WIDTH]
    explained = table[["kernel", "reason"]].dropna().drop_duplicates()
    shown = table.drop(columns=["reason", *["process"] * (len(paths) == 1)])
    shown["extra_registers"] = shown["extra_registers"].map("{:.0f}".format, na_action="ignore")
    text = shown.to_string(index=False, na_rep="", float_format="{:,.2f}".format)
    return "\n".join([text, *(f"{kernel}: {why}" for kernel, why in explained.to_numpy())])
