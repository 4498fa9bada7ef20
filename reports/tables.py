"""Tables of plain text, for the terminal or for Markdown. No cell is ever read as markup."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import rich.box
import rich.console
import rich.table
from rich.text import Text

_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$#!]|(?<![^\W_])_|_(?![^\W_])")
_STYLES = {
    "slower": "red",
    "missed": "red",
    "failed": "red",
    "faster": "green",
    "met": "green",
    "unsure": "yellow",
}
_UNWRAPPED = 10_000


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Sequence[int] = ()


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _escaped(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", printable(text))


class Output:
    def __init__(self, markdown: bool = False) -> None:
        self.markdown = markdown
        self.console = rich.console.Console(highlight=False)
        if not self.console.is_terminal:
            self.console.width = _UNWRAPPED

    def line(self, text: str, style: str = "") -> None:
        shown = Text(_escaped(text) + "\n") if self.markdown else Text(printable(text), style)
        self.console.print(shown, soft_wrap=True)

    def table(self, table: Table) -> None:
        if table.rows:
            self.console.print(
                Text(_markdown(table)) if self.markdown else _rich(table), soft_wrap=self.markdown
            )
            if not self.markdown:
                self.console.print()


def _markdown(table: Table) -> str:
    rule = ["---:" if index in table.numeric else "---" for index in range(len(table.columns))]
    header, *body = ([_escaped(cell) for cell in row] for row in (table.columns, *table.rows))
    lines = "".join(f"| {' | '.join(cells)} |\n" for cells in (header, rule, *body))
    return f"### {_escaped(table.title)}\n\n{lines}"


def _rich(table: Table) -> rich.table.Table:
    title = Text(printable(table.title), "bold")
    drawn = rich.table.Table(
        title=title, title_justify="left", box=rich.box.SIMPLE_HEAD, collapse_padding=True, show_edge=False
    )
    for index, column in enumerate(table.columns):
        drawn.add_column(Text(column), justify="right" if index in table.numeric else "left", overflow="fold")
    for row in table.rows:
        drawn.add_row(*(Text(printable(cell), _STYLES.get(cell, "")) for cell in row))
    return drawn
