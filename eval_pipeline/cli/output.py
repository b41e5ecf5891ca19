"""Prints results. Text from traces stays text: never markup, a terminal command or a spreadsheet formula."""

import csv
import math
import re
import sys
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from eval_pipeline.cli.options import Format

if TYPE_CHECKING:
    from rich.console import Console

MAX_TABLE_ROWS = 200
_MAX_CELL = 300
# Control characters, and those that reverse the direction of what follows.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    # Into a file or a pipe, lines are not folded to a guessed width.
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 10_000
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def note(text: str, style: str = "") -> None:
    """A message beside the result, on standard error."""
    console(stderr=True).print(printable(text), style=style, soft_wrap=True)


def print_records(records: Sequence[Mapping[str, Any]], format: Format) -> None:
    print_rows(list(records[0]) if records else [], [tuple(record.values()) for record in records], format)


def print_rows(names: Sequence[str], rows: Sequence[Sequence[Any]], format: Format) -> None:
    if format is Format.json:
        keys = _distinct(names)
        print_json([dict(zip(keys, row, strict=True)) for row in rows])
    elif format is Format.csv:
        writer = csv.writer(sys.stdout)
        writer.writerow(map(_csv_cell, names))
        writer.writerows(map(_csv_cell, row) for row in rows)
    else:
        shown = rows[:MAX_TABLE_ROWS]
        numeric = [all(isinstance(row[at], int | float | Decimal | None) for row in shown) for at in range(len(names))]
        print_table(names, [[_table_cell(value) for value in row] for row in shown], numeric)
        if len(rows) > len(shown):
            note(f"The first {len(shown)} of {len(rows):,} rows. --format csv or json gives them all.", "dim")


def print_json(value: object) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(_json(value) + b"\n")
    sys.stdout.buffer.flush()


def print_table(names: Sequence[str], rows: Sequence[Sequence[str]], right: Sequence[bool] = ()) -> None:
    from rich import box
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), pad_edge=False, show_edge=False)
    for at, name in enumerate(names):
        table.add_column(Text(printable(name)), justify="right" if right and right[at] else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console().print(table)


def _json(value: object) -> bytes:
    import msgspec

    return msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode(value)


def _distinct(names: Sequence[str]) -> list[str]:
    """A join can repeat a column's name, which an object cannot."""
    keys: list[str] = []
    for name in names:
        candidates = (name, *(f"{name}_{number}" for number in range(1, len(names) + 1)))
        keys.append(next(key for key in candidates if key not in keys and (key == name or key not in names)))
    return keys


def _text(value: Any) -> str:
    if isinstance(value, bool | dict | list | tuple):
        return _json(value).decode()
    return "" if value is None else str(value)


def _csv_cell(value: Any) -> str:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else _text(value)


def _table_cell(value: Any) -> str:
    if isinstance(value, float) and math.isfinite(value):
        return str(round(value, 4)) if abs(value) >= 0.01 else f"{value:.3g}" if value else "0.0"
    text = "NULL" if value is None else _text(value)
    return text if len(text) <= _MAX_CELL else f"{text[:_MAX_CELL]}…"
