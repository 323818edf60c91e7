"""The menus and fields with which the user makes choices."""

import re
from collections.abc import Mapping
from html import escape

from neutrino_lab.errors import TraceError
from neutrino_lab.viz.chart import Choices
from neutrino_lab.viz.markup import tag


def menu(key: str, label: str, options: Mapping[str, str], chosen: str) -> str:
    """`options` has the text for each value. It stands out unless the first is chosen."""
    items = (
        tag("option", escape(text), value=value, selected=value == chosen)
        for value, text in options.items()
    )
    css = "neutrino-set" * (bool(chosen) and "" in options)
    return tag("select", *items, css=css, data_key=key, aria_label=label, title=label)


def entry(key: str, label: str, placeholder: str, choices: Choices) -> str:
    value = choices.get(key, "")
    field = tag("input", value=value, placeholder=placeholder, data_key=key)
    return tag("label", label, field, css="neutrino-set" * bool(value))


def switch(key: str, options: Mapping[str, str], chosen: str, css: str) -> str:
    buttons = (
        tag("button", escape(text), pick={key: value}, aria_pressed=str(value == chosen).lower())
        for value, text in options.items()
    )
    return tag("div", *buttons, css=css)


def numbers(text: str, what: str, count: int) -> tuple[int, ...] | None:
    """Those of a text such as "0-3, 7", or None if it is blank. They are below `count`."""
    if not text.strip():
        return None
    found: set[int] = set()
    for part in filter(None, re.split(r"[,\s]+", re.sub(r"\s*[-–]\s*", "-", text))):
        match = re.fullmatch(r"([0-9]{1,12})(?:-([0-9]{1,12}))?", part)
        if not match or not int(match[1]) <= int(match[2] or match[1]) or int(match[1]) >= count:
            raise TraceError(
                f"{what} are numbers from 0 to {count - 1:,}, or ranges such as 0-3, not {part!r}."
            )
        found.update(range(int(match[1]), min(int(match[2] or match[1]) + 1, count)))
    return tuple(sorted(found))
