"""Values as text that stays text: never a terminal command or a spreadsheet formula."""

import csv
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

# Control characters, those that reverse the direction of what follows, and those that XML forbids.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_MAX_CELL = 300


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else noun + 's'}"


def some(names: Sequence[str], limit: int = 5) -> str:
    """The first few names, for a sentence."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def shortened(text: str, length: int) -> str:
    """On one line, of at most this length."""
    text = " ".join(text[: 20 * length].split())
    return text if len(text) <= length else f"{text[: length - 1]}…"


def to_json(value: object) -> bytes:
    import msgspec  # `--help` does not pay for the import

    return msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode(value)


def write_csv(file: TextIO, names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    writer = csv.writer(file)
    writer.writerow(map(_csv_cell, names))
    writer.writerows(map(_csv_cell, row) for row in rows)


def table_cell(value: Any) -> str:
    """Rounded or shortened, for the eye."""
    if isinstance(value, float) and math.isfinite(value):
        return str(round(value, 4)) if abs(value) >= 0.01 else f"{value:.3g}" if value else "0.0"
    text = "NULL" if value is None else _text(value)
    return text if len(text) <= _MAX_CELL else f"{text[:_MAX_CELL]}…"


def _text(value: Any) -> str:
    if isinstance(value, bool | dict | list | tuple):
        return to_json(value).decode()
    return "" if value is None else str(value)


def _csv_cell(value: Any) -> str:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else _text(value)


def whole_characters(text: str) -> str:
    """JSON and YAML can escape each half of an emoji, and UTF-8 holds neither. Pairs are joined, others replaced."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
