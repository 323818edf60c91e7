"""HTML in which the user's text stays text, and tables as plain text."""

import json
from collections.abc import Callable, Sequence
from html import escape
from pathlib import Path

from neutrino_lab.viz.chart import Choices


def web_files(*names: str) -> str:
    folder = Path(__file__).with_name("web")
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in names)


_STYLE = " ".join(web_files("tables.css").split())


def inert(text: str) -> str:
    # MathJax pairs dollar signs only within one element, and not every viewer heeds its class.
    return escape(text).replace("$", "<span>$</span>")


def tag(
    name: str, *html: str, css: str = "", pick: Choices | None = None, **attributes: object
) -> str:
    """`pick` is what a click chooses. An attribute that is None or False is left out."""
    attributes |= {"class": css or None, "data_pick": pick and json.dumps(dict(pick))}
    written = "".join(
        f' {key.replace("_", "-")}="{escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None and value is not False
    )
    return f"<{name}{written}>" + ("" if name == "input" else f"{''.join(html)}</{name}>")


def worded(text: str) -> str:
    """Findings put code between backticks."""
    parts = map(inert, text.split("`"))
    return "".join(tag("code", part) if odd % 2 else part for odd, part in enumerate(parts))


def heading(title: str, caption: str) -> str:
    return tag("p", f"<b>{inert(title)}</b> ", tag("span", inert(caption)), css="neutrino-heading")


def bar(share: float | None) -> str | None:
    """The style of a cell whose background is filled that far."""
    return None if share is None else f"background-size: {share:.1%} 100%"


def standalone(html: str) -> str:
    """For an output of its own, outside the explorer."""
    return f"<style>{_STYLE}</style>" + tag(
        "div", html, css="neutrino tex2jax_ignore mathjax_ignore"
    )


def aligned(rows: Sequence[Sequence[str]], justify: Callable[[str, int], str]) -> list[str]:
    """Lines of equal length. The first column is flush left, and `justify` places the others."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([first.ljust(widths[0]), *map(justify, rest, widths[1:])])
        for first, *rest in rows
    ]
