"""Cuts a stream of bytes into records, in bounded memory. Knows compression and framing, and nothing of spans."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import IO, Any, cast

import msgspec

from eval_pipeline.traces.limits import MAX_RECORD_BYTES, TOO_LARGE, is_utf8, may_be_deep, text_problem
from eval_pipeline.traces.lost import reject
from eval_pipeline.traces.span import Reject
from eval_pipeline.traces.table_rows import NumberedRows, csv_rows, parquet_rows

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_BLOCK_BYTES = 2**21
_HEAD_BYTES = 4096
_ZSTD = b"\x28\xb5\x2f\xfd"
# These readers hand over all that a cut-off file holds before they raise. The faster ones drop their last buffer.
_CODECS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    _ZSTD: zstd.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
# What reading raises for damaged compressed data, as for a failing disk.
READ_ERRORS = (OSError, zlib.error, lzma.LZMAError, zstd.ZstdError)
_ID_COLUMN, _TIME_COLUMN = (
    re.compile(rf'(?:^|[,;\t|]) *"?(?:{names})"? *(?:[,;\t|]|$)', re.IGNORECASE)
    for names in ("id", "start[_ ]?time|timestamp")
)
_JSON_OPENING = re.compile(r'\s*(?:\{|\[\s*[][{"])')
_FILLED = re.compile(rb"\S")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a]")


class Record(msgspec.Struct):
    """One JSON value, protobuf message or row. Its number is its first line, or its place in a binary file."""

    number: int
    data: bytes | memoryview
    protobuf: bool = False
    multiline: bool = False
    row: dict[str, Any] | None = None


def read_records(raw: IO[bytes], name: str = "") -> Iterator[Record | Reject]:
    """The records of JSON Lines, JSON documents, protobuf messages, CSV or Parquet."""
    number = 0
    try:
        stream = _decompressed(raw)
        head = stream.peek(_HEAD_BYTES)[:_HEAD_BYTES]
        records: Iterator[Record | Reject]
        if head.startswith(b"PAR1"):
            records = _rows(parquet_rows(stream, isinstance(stream, io.BufferedReader) and stream.seekable()))
        elif _is_csv(head):
            records = _rows(csv_rows(stream, head, name or "the file"))
        elif len(head) > 4 and head[0] < 9 and head[4:].startswith((b"\n", b"{", _ZSTD)):
            records = _length_prefixed(stream)
        elif head.startswith(b"\n") and _CONTROL.search(head[:512]) and json.detect_encoding(head) == "utf-8":
            records = iter([_message(1, stream.read(MAX_RECORD_BYTES + 1))])
        else:
            records = _json_records(_lines(_utf8_blocks(stream, head)))
        for record in records:
            number = record.number if isinstance(record, Record) else number
            yield record
    except EOFError:
        yield Reject("end", f"the compressed data is cut off after record {number}")
    except UnicodeDecodeError as error:
        yield Reject("end", f"what follows record {number} is not valid {error.encoding}")


def _is_csv(head: bytes) -> bool:
    """Whether a line near the top is a header with an id and a time, as Langfuse's exports have."""
    text = head.decode(json.detect_encoding(head), "ignore")
    lines = () if _JSON_OPENING.match(text) else text.splitlines()
    return any("{" not in line and _ID_COLUMN.search(line) and _TIME_COLUMN.search(line) for line in lines)


def _rows(rows: NumberedRows) -> Iterator[Record | Reject]:
    return (Record(number, b"", row=row) for number, row in rows)


def _decompressed(raw: IO[bytes]) -> io.BufferedReader:
    stream = raw if isinstance(raw, io.BufferedReader) else io.BufferedReader(cast(io.RawIOBase, raw))
    head = stream.peek(8)
    return next((codec(stream) for magic, codec in _CODECS.items() if head.startswith(magic)), stream)


def _length_prefixed(stream: IO[bytes]) -> Iterator[Record | Reject]:
    """The OpenTelemetry Collector's binary files: a 4-byte length before each message."""
    number = 0
    while prefix := stream.read(4):
        number += 1
        size = int.from_bytes(prefix)
        if size > MAX_RECORD_BYTES:
            yield Reject(str(number), TOO_LARGE)
            while size and (skipped := stream.read(min(size, _BLOCK_BYTES))):
                size -= len(skipped)
            continue
        data = stream.read(size)
        if len(prefix) < 4 or len(data) < size:
            yield reject(str(number), "the record is cut off", data)
        elif data:
            yield _message(number, data)


def _message(number: int, data: bytes) -> Record | Reject:
    if data.startswith(_ZSTD):
        try:
            data = _decompressed(io.BytesIO(data)).read(MAX_RECORD_BYTES + 1)
        except (*READ_ERRORS, EOFError) as error:
            return Reject(str(number), f"the record cannot be decompressed: {error}")
    if len(data) > MAX_RECORD_BYTES:
        return Reject(str(number), TOO_LARGE)
    return _checked(Record(number, data)) if data.startswith(b"{") else Record(number, data, protobuf=True)


def _checked(record: Record) -> Record | Reject:
    problem = text_problem(record.data)
    return reject(str(record.number), problem, record.data) if problem else record


def _utf8_blocks(stream: io.BufferedReader, head: bytes) -> Iterator[bytes]:
    blocks = iter(lambda: stream.read1(_BLOCK_BYTES), b"")
    encoding = json.detect_encoding(head)
    if encoding.startswith("utf-8"):
        return blocks
    return (text.encode() for text in codecs.iterdecode(blocks, encoding))


def _lines(blocks: Iterable[bytes]) -> Iterator[Record | Reject]:
    """The lines that are not blank, checked against the limits. One that is too long is never held whole."""
    number = 0
    pieces: list[bytes] = []  # of the line that is still open
    size = 0
    for block in chain(blocks, [b"\n"]):
        view = memoryview(block)
        # Checking a block's whole lines together costs less than checking each, and nearly always clears them all.
        whole = view[block.find(b"\n") + 1 if size else 0 : block.rfind(b"\n") + 1]
        cleared = not may_be_deep(whole) and (block.isascii() or is_utf8(whole))
        start = 0
        while (end := block.find(b"\n", start)) >= 0:
            number += 1
            line: bytes | memoryview = view[start:end]
            if size + len(line) > MAX_RECORD_BYTES:
                yield reject(str(number), TOO_LARGE, (pieces[0] if pieces else line)[:_BLOCK_BYTES])
            elif cleared and not size and not block.startswith(codecs.BOM_UTF8, start):
                if _FILLED.search(line):
                    yield Record(number, line)
            elif _FILLED.search(line := b"".join([*pieces, line]).removeprefix(codecs.BOM_UTF8)):
                yield _checked(Record(number, line))
            pieces, size, start = [], 0, end + 1
        size += len(block) - start
        if size <= MAX_RECORD_BYTES:
            pieces.append(block[start:])


def _json_records(lines: Iterator[Record | Reject]) -> Iterator[Record | Reject]:
    head: list[Record | Reject] = []
    try:
        head.extend(islice(lines, 3))
    except (EOFError, UnicodeDecodeError):
        yield from head
        raise
    lines = chain(head, lines)
    yield from _documents(lines) if _is_multiline(head) else lines


def _is_multiline(head: list[Record | Reject]) -> bool:
    """Whether a file's first lines are parts of one JSON value, rather than a value each."""
    lines = [bytes(line.data).rstrip() for line in head if isinstance(line, Record)]
    if len(lines) < 2 or len(lines) < len(head):
        return False
    first = lines[0].lstrip()
    if first.startswith(b"["):
        return not first.endswith(b"]")
    return first.startswith(b"{") and not any(line.startswith(b"{") and line.endswith(b"}") for line in lines)


def _documents(lines: Iterator[Record | Reject]) -> Iterator[Record | Reject]:
    """Indented JSON values, one after another. Each ends with a bracket alone in the first column."""
    text = bytearray()
    first = last = 0
    problem: Reject | None = None
    closed = False

    def document() -> Record | Reject:
        return problem or _checked(Record(first, bytes(text), multiline=True))

    for line in lines:
        if isinstance(line, Reject):
            problem = problem or line
            continue
        if closed and line.data[0] in b"{[":
            yield document()
            text.clear()
            first, problem = 0, None
        if not first:
            first = last = line.number
        closed = line.data[0] in b"}]" and len(bytes(line.data).strip()) == 1
        if len(text) + len(line.data) > MAX_RECORD_BYTES:
            problem = problem or Reject(str(first), TOO_LARGE)
        elif not problem:
            text += b"\n" * (line.number - last)  # blank lines too, so that an error names the right line
            text += line.data
        last = line.number
    yield document()
