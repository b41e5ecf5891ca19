"""The one reader of users' tables: CSV and TSV, workbooks, JSON, JSON Lines, YAML and Parquet."""

import csv
import io
import json
import math
import re
import unicodedata
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from eval_pipeline.errors import InputError, suggest
from eval_pipeline.plain_text import whole_characters

MAX_BYTES = 2**30
_MAX_YAML_VALUES = 2_000_000  # aliases can multiply a small file
_HEADER_WITHIN = 30  # rows
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_TOTALS = {"total", "totals", "grandtotal", "average", "overall"}
_TRUE = {"true", "yes", "y", "pass", "passed", "1", "1.0", "t"}
_FALSE = {"false", "no", "n", "fail", "failed", "0", "0.0", "f"}
_NO_ANSWER = {"", "-", "n/a", "#n/a", "na", "nan", "null", "error", "errored", "skipped", "unknown", "not_applicable"}

Cells = tuple[int, list[str]]  # a line's number and its cells


class CannotOpenError(InputError):
    """The fault lies with whatever named the file, and not with its content."""


class Row(NamedTuple):
    """Blank cells and nulls are left out of `values`. The cells of a CSV file or a workbook are always text."""

    location: str
    values: dict[str, Any]


@dataclass(frozen=True)
class Sheet:
    name: str
    rows: list[Row]
    header: Sequence[str] = ()  # only a CSV file or a workbook has one

    @cached_property
    def columns(self) -> list[str]:
        return list(self.header or dict.fromkeys(name for row in self.rows for name in row.values))

    def find(self, *names: str) -> str | None:
        """The column for the first of these names that there is one for, whatever its letter case and spacing."""
        for name in names:
            if name in self.columns:
                return name
            found = [column for column in self.columns if column_key(column) == column_key(name)]
            if len(found) > 1:
                raise InputError(f"{self.name}: '{found[0]}' and '{found[1]}' could both be '{name}'. Rename one.")
            if found:
                return found[0]
        return None

    def require(self, *names: str) -> str:
        if (found := self.find(*names)) is None:
            others = f" (or {', '.join(names[1:])})" if names[1:] else ""
            raise InputError(f"{self.name} has no column '{names[0]}'{others}. {suggest(names[0], self.columns[:50])}")
        return found


@lru_cache(4096)
def column_key(name: str) -> str:
    """The same for `Expected Output`, `expected_output` and `expectedOutput`."""
    return re.sub(r"[\W_]+", "", name).casefold() or name


def _word(value: Any) -> str:
    """Full-width letters and digits, as East Asian keyboards type them, become plain ones."""
    text = str(value).strip()
    return (text if text.isascii() else "".join(map(_narrow, text))).casefold()


def _narrow(character: str) -> str:
    # Not all of NFKC, which would make 102 of 10 squared.
    return unicodedata.normalize("NFKC", character) if unicodedata.east_asian_width(character) == "F" else character


def is_blank(value: Any) -> bool:
    """Whether a result's cell says that there is no result."""
    return value is None or _word(value) in _NO_ANSWER


def to_bool(value: Any) -> bool | None:
    """True/false, yes/no, pass/fail or 1/0, in any letter case. None for anything else."""
    word = _word(value).removesuffix(".")
    return True if word in _TRUE else False if word in _FALSE else None


def to_number(value: Any) -> float | None:
    """A finite number, which may have a decimal comma or a percent sign. None for anything else."""
    text = _word(value)
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text) and not text.endswith("1,000"):  # a thousand, or a fraction?
        return None
    with suppress(ValueError):
        number = float(text.removesuffix("%").replace(",", ".")) / (100 if text.endswith("%") else 1)
        return number if math.isfinite(number) else None
    return None


def read_table(path: str | PathLike[str], known: Iterable[str] = (), lists: Sequence[str] = ()) -> Sheet:
    """A file's rows. `book.xlsx#Name` picks a worksheet.

    `known` holds column names to expect, by which the header is found under a title. Where a JSON or YAML file is a
    mapping, its rows are under one of the keys in `lists`, or else under its only list.
    """
    file, _, worksheet = str(path).rpartition("#")
    if not file.lower().endswith(_WORKBOOKS):
        file, worksheet = str(path), ""
    suffix, keys = Path(file).suffix.lower(), {column_key(name) for name in known}
    if suffix in (".json", ".yaml", ".yml"):
        return read_document(file).sheet(lists, keys)
    if suffix in (".jsonl", ".ndjson"):
        text = _text(file)
        return (
            _parsed(file, text, True).sheet()
            if text.lstrip()[:1] == "["
            else Sheet(file, list(_json_lines(file, text)))
        )
    if suffix in _WORKBOOKS:
        return _workbook(file, worksheet, keys)
    if suffix == ".parquet":
        return _parquet(file)
    if suffix in (".csv", ".tsv", ".txt"):
        return _sheet(file, *read_csv(io.StringIO(_text(file), newline=None), file, keys))
    raise InputError(f"{path} should end in .csv, .tsv, .xlsx, .json, .jsonl, .yaml or .parquet.")


def read_csv(lines: Iterable[str], name: str, known: Iterable[str] = ()) -> tuple[list[str], Iterator[Row]]:
    """The header, and the rows as they are read."""
    csv.field_size_limit(MAX_BYTES)
    rest, keys = iter(lines), {column_key(each) for each in known}
    start = list(islice(rest, 10 * _HEADER_WITHIN))
    separators = ",;\t|"
    if start and (declared := re.fullmatch(r'"?sep=(.)"?\s*', start[0], re.IGNORECASE)):
        separators, start[0] = declared[1], "\n"
    separator = max(separators, key=lambda each: _header(list(_cells(start, name, each, strict=False)), keys)[0])
    return _rows(name, _cells(chain(start, rest), name, separator, strict=True), keys)


def _cells(lines: Iterable[str], name: str, separator: str, strict: bool) -> Iterator[Cells]:
    # When strict, a quote that is never closed is refused, and does not swallow the rows below it.
    reader, number = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict), 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f'{name}:{number}: a quoted cell is not closed properly. Inside quotes, write each " twice.'
        ) from None


def _filled(lines: Iterable[Cells]) -> Iterator[Cells]:
    for number, cells in lines:
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not (len(cells) == 1 and re.fullmatch(r"```\w*", cells[0])):  # as pasted from a chat
            yield number, cells


def _header(lines: Sequence[Cells], keys: set[str]) -> tuple[tuple[int, ...], int]:
    """How much the likeliest header looks like one, and its line's number."""
    first = list(islice(_filled(lines), _HEADER_WITHIN))

    def likeness(cells: list[str]) -> tuple[int, ...]:
        n_known = len(keys & {column_key(cell) for cell in cells if len(cell) < 200})
        return n_known, -sum(len(other) > len(cells) for _, other in first), len(cells)

    return max(((likeness(cells), number) for number, cells in first), key=lambda each: each[0], default=((), 0))


def _rows(name: str, lines: Iterable[Cells], keys: set[str]) -> tuple[list[str], Iterator[Row]]:
    filled = _filled(lines)
    first = list(islice(filled, _HEADER_WITHIN))
    if not first:
        raise InputError(f"{name} is empty.")
    at = _header(first, keys)[1]
    header = dict(first)[at]
    named = [column for column in header if column]
    if len(set(named)) < len(named):
        twice = next(column for column in named if named.count(column) > 1)
        raise InputError(f"{name}:{at}: two columns are named '{twice}'. Rename one.")

    def rows() -> Iterator[Row]:
        for number, cells in chain(first, filled):
            if number <= at or cells == header:  # a header comes again where files were joined
                continue
            if len(cells) > len(header):
                raise InputError(
                    f"{name}:{number}: this row has {len(cells)} cells, and the header {len(header)}. "
                    "Name every column, and put quotes around text that holds the separator."
                )
            if values := {column: cell for column, cell in zip(header, cells, strict=False) if column and cell}:
                yield Row(f"{name}:{number}", values)

    return named, rows()


def _sheet(name: str, header: list[str], rows: Iterable[Row]) -> Sheet:
    sheet = Sheet(name, list(rows), header)
    if len(sheet.rows) > 1:
        first, *figures = sheet.rows[-1].values.values()
        unlike_the_rest = all(first not in row.values.values() for row in sheet.rows[:-1])
        if column_key(first) in _TOTALS and unlike_the_rest and figures and None not in map(to_number, figures):
            raise InputError(f"{sheet.rows[-1].location}: this looks like a row of totals, and not data. Remove it.")
    return sheet


def _workbook(file: str, worksheet: str, keys: set[str]) -> Sheet:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    content = io.BytesIO(_bytes(file))
    try:
        if zipfile.is_zipfile(content) and sum(p.file_size for p in zipfile.ZipFile(content).infolist()) > MAX_BYTES:
            raise InputError(f"{file} unpacks to over the limit of 1 GB.")
        content.seek(0)
        book = CalamineWorkbook.from_filelike(content)
        if worksheet and worksheet not in book.sheet_names:
            raise InputError(f"{file} has no worksheet '{worksheet}'. {suggest(worksheet, book.sheet_names)}")
        visible = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
        sheets = {}
        for name in [worksheet] if worksheet else visible:
            grid = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            sheets[name] = [(number, [_cell_text(cell) for cell in cells]) for number, cells in enumerate(grid, 1)]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{file} is not a workbook that can be read: {error}.") from None
    n_known = {name: _header(lines, keys)[0][:1] for name, lines in sheets.items()}
    best = [name for name in sheets if n_known[name] == max(n_known.values()) != ()]
    if len(best) > 1:
        raise InputError(f"{file} has tables in '{best[0]}' and '{best[1]}'. Choose one, as in {file}#{best[0]}")
    return _sheet(file, *_rows(file, sheets[best[0]] if best else [], keys))


def _cell_text(cell: Any) -> str:
    """As the cell would be saved in a CSV file."""
    if isinstance(cell, float):
        return f"{cell:.15g}"
    return str(cell).upper() if isinstance(cell, bool) else str(cell)


def _parquet(file: str) -> Sheet:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        records = pq.ParquetFile(pa.BufferReader(_bytes(file))).read().to_pylist()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file} is not a Parquet file that can be read: {error}") from None
    return from_records(file, records)


def from_records(name: str, records: Iterable[Any]) -> Sheet:
    """The rows of a list of mappings, such as a DataFrame's `to_dict("records")`."""
    return Sheet(name, [_row(f"{name}, record {number}", record) for number, record in enumerate(records, 1)])


def _row(location: str, record: Any) -> Row:
    if not isinstance(record, Mapping):
        raise InputError(f"{location}: this should be a mapping of names to values, not {repr(record)[:60]}.")
    # NaN is how pandas writes a blank.
    return Row(location, {str(name): value for name, value in record.items() if value is not None and value == value})


class Document(NamedTuple):
    """A whole JSON or YAML file. `lines` has the line of each item of its top-level lists, where that is known."""

    name: str
    value: Any
    lines: Mapping[str | None, Sequence[int]] = {}

    def sheet(self, lists: Sequence[str] = (), keys: Iterable[str] = ()) -> Sheet:
        key, records = None, self.value
        if isinstance(records, dict):
            found = [name for name in lists if isinstance(records.get(name), list)][:1]
            if not found and set(keys) & {column_key(str(name)) for name in records}:
                return from_records(self.name, [records])
            found = found or [name for name, each in records.items() if isinstance(each, list)]
            if len(found) == 1:
                key, records = found[0], records[found[0]]
        if not isinstance(records, list):
            under = f", or have one under '{lists[0]}'" if lists else ""
            raise InputError(f"{self.name} should be a list of records{under}.")
        if key not in self.lines:
            return from_records(self.name, records)
        located = zip(self.lines[key], records, strict=True)
        return Sheet(self.name, [_row(f"{self.name}:{line}", record) for line, record in located])


def read_document(path: str | PathLike[str]) -> Document:
    return _parsed(str(path), _text(str(path)), str(path).lower().endswith(".json"))


def _parsed(file: str, text: str, is_json: bool) -> Document:
    try:
        if not is_json:
            return _yaml(file, text)
        return Document(file, _json(text))
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":  # JSON Lines, under the other name
            rows = list(_json_lines(file, text))
            lines = [int(row.location.rpartition(":")[2]) for row in rows]
            return Document(file, [row.values for row in rows], {None: lines})
        raise InputError(f"{file}:{error.lineno}: this is not valid JSON: {error.msg}.") from None
    except RecursionError:
        raise InputError(f"{file} is nested too deeply.") from None
    except ValueError as error:
        raise InputError(f"{file} cannot be read: {error}.") from None


def _json(text: str) -> Any:
    value = json.loads(text)
    has_halves = re.search(r"\\u[dD][89a-fA-F]", text)
    return json.loads(whole_characters(json.dumps(value, ensure_ascii=False))) if has_halves else value


def _json_lines(file: str, text: str) -> Iterator[Row]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            try:
                record = _json(line)
            except (ValueError, RecursionError) as error:
                problem = getattr(error, "msg", "it is nested too deeply, or holds too long a number")
                raise InputError(f"{file}:{number}: this is not valid JSON: {problem}.") from None
            yield _row(f"{file}:{number}", record)


def _yaml(file: str, text: str) -> Document:
    from ruamel.yaml import MappingNode, SequenceNode

    from eval_pipeline.yaml_text import yaml_reader

    with yaml_reader(file, text.encode(), "safe") as reader:
        if (root := reader.compose(text)) is None:
            raise InputError(f"{file} is empty.")
        if _size(root, {}) > _MAX_YAML_VALUES:
            raise InputError(f"{file} is over the limit of {_MAX_YAML_VALUES:,} values.")
        value = reader.constructor.construct_document(root)
    top = [(str(key.value), node) for key, node in root.value] if isinstance(root, MappingNode) else [(None, root)]
    lists = ((key, node.value) for key, node in top if isinstance(node, SequenceNode))
    return Document(file, value, {key: [item.start_mark.line + 1 for item in items] for key, items in lists})


def _size(node: Any, sizes: dict[int, int]) -> int:
    """How many values a YAML node stands for, once its aliases are followed."""
    children = node if isinstance(node, tuple) else node.value
    if isinstance(children, str):
        return 1
    if id(node) not in sizes:
        sizes[id(node)] = sum(_size(child, sizes) for child in children)
    return sizes[id(node)]


def _bytes(file: str) -> bytes:
    try:
        if (path := Path(file).expanduser()).stat().st_size > MAX_BYTES:
            raise InputError(f"{file} is over the limit of 1 GB. Split it.")
        return path.read_bytes()
    except OSError as error:
        raise CannotOpenError(f"Cannot read {file}: {error.strerror}.") from None


def _text(file: str) -> str:
    from charset_normalizer import from_bytes

    # What Excel and Windows editors save. The tiny sample leaves it to the bytes, not to how the text looks.
    text = from_bytes(
        _bytes(file), cp_isolation=["utf_8", "utf_16", "cp1252"], steps=1, chunk_size=1, threshold=9
    ).best()
    if text is None or "\0" in str(text):
        raise InputError(f"{file} is not text in a known encoding. Save it as UTF-8.")
    return str(text)
