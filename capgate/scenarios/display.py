"""Printing steps for a person. Whatever a tool or a model wrote stays text."""

import re
import shutil
import textwrap

import click

from authz.formats.text import visible

_LABEL_WIDTH = 13
_OWN_VERDICT = re.compile(r"^(Denied \(\w+\)|Pending): ")
_COLOURS = {
    **dict.fromkeys(("allow", "approved", "complete", "pass", "ran"), "green"),
    **dict.fromkeys(("deny", "refused", "fail", "failed", "incomplete"), "red"),
    "pending": "yellow",
}


def print_paragraph(text: str, bold: bool = False) -> None:
    click.secho(_wrapped(text, "", "   " if bold else ""), bold=bold or None)


def print_part(label: str, text: str, verdict: str = "") -> None:
    """A labelled line of a step. The verdict leads the text, in its colour."""
    text = f"{verdict}: {_OWN_VERDICT.sub('', text)}" if verdict else text
    line = _wrapped(text, f"   {label}".ljust(_LABEL_WIDTH), " " * _LABEL_WIDTH)
    if verdict:
        line = line.replace(verdict, click.style(verdict, fg=_COLOURS.get(verdict.split()[0])), 1)
    click.echo(line)


def excerpt(text: str, max_characters: int) -> str:
    """On one line, cut short if it is long."""
    line = " ".join(text.split())
    return visible(line if len(line) <= max_characters else line[:max_characters].rsplit(" ", 1)[0] + " ...")


def _wrapped(text: str, first: str, rest: str) -> str:
    width = max(60, min(shutil.get_terminal_size((100, 0)).columns, 110))
    wrapper = textwrap.TextWrapper(width, first, rest, break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(visible(text) or "-")
