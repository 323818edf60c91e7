"""What the overview and the tables of figures share, in HTML and in text."""

from collections.abc import Callable, Sequence
from html import escape
from pathlib import Path

_STYLE = Path(__file__).with_name("tables.css").read_text(encoding="utf-8")


def inert(text: str) -> str:
    # MathJax pairs dollar signs only within one element, and not every viewer heeds its class.
    return escape(text).replace("$", "<span>$</span>")


def heading(title: str, caption: str) -> str:
    return f"<b>{inert(title)}</b> &ensp;{inert(caption)}"


def styled(css_class: str, content: str) -> str:
    classes = f"neutrino-table {css_class} tex2jax_ignore mathjax_ignore"
    return f'<style>{_STYLE}</style><div class="{classes}">{content}</div>'


def aligned(rows: Sequence[Sequence[str]], justify: Callable[[str, int], str]) -> list[str]:
    """Lines of equal length. The first column is flush left, and `justify` places the others."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([first.ljust(widths[0]), *map(justify, rest, widths[1:])])
        for first, *rest in rows
    ]
