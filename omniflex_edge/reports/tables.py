"""A report as a list of tables, and its terminal, Markdown and CSV forms."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table as RichTable
from rich.text import Text

from omniflex_edge.support.files import escaped


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    """A heading that starts with `>` marks a column of numbers, aligned on the right."""
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()


def to_terminal(tables: Iterable[Table]) -> str:
    """Plain text, never cut to a width: a number in a build log must be whole."""
    blocks = []
    for table in tables:
        grid = RichTable(
            box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
        )
        for column in table.columns:
            side: JustifyMethod = "right" if column[:1] == ">" else "left"
            grid.add_column(Text(column.lstrip(">")), justify=side)
        for row in table.rows:
            grid.add_row(*(Text(_printable(cell)) for cell in row))
        stream = io.StringIO()
        if table.rows:
            Console(file=stream, width=1000, color_system=None).print(grid, end="")
        lines = [line.rstrip().replace("─", "-") for line in stream.getvalue().splitlines()]
        blocks.append("\n".join([_printable(table.title), *lines, *map(_printable, table.notes)]))
    return "\n\n".join(blocks)


def to_markdown(title: str, tables: Iterable[Table]) -> str:
    lines = [f"# {_markdown(title)}"]
    for table in tables:
        lines += ["", f"## {_markdown(table.title)}"]
        if table.rows:
            headings = [_markdown(column.lstrip(">")) for column in table.columns]
            rules = ["---:" if column[:1] == ">" else "---" for column in table.columns]
            rows = [headings, rules, *([_markdown(cell) for cell in row] for row in table.rows)]
            lines += ["", *(f"| {' | '.join(row)} |" for row in rows)]
        if table.notes:
            lines += ["", *(f"- {_markdown(note)}" for note in table.notes)]
    return "\n".join(lines) + "\n"


def to_csv(rows: Sequence[Mapping[str, object]]) -> str:
    """None is an empty cell. Text that a spreadsheet would run as a formula gets a leading `'`."""
    stream, columns = io.StringIO(), list({key: None for row in rows for key in row})
    writer = csv.DictWriter(stream, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _inert(value) for key, value in row.items()} for row in rows)
    return stream.getvalue()


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[-+=@]", cell) else cell


def _printable(text: str) -> str:
    return escaped(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text))


def _markdown(text: str) -> str:
    plain = re.sub(r"([\\`*_|<>\[\]&~$])", r"\\\1", _printable(text))
    # These would open a list or a heading.
    return re.sub(r"^(\d+(?=[.)] )|(?=[-+] |#+ ))", r"\1\\", plain)
