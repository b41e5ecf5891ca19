"""What AgentCore and ADOT write to CloudWatch Logs: spans, records of their content, and the application's own logs."""

import re
from typing import Any, cast

import msgspec
from msgspec import Raw, Struct

from eval_pipeline.traces.logs import holds_content, log_row
from eval_pipeline.traces.lost import reject
from eval_pipeline.traces.span import Reject, Span, one_line, parse_id, parse_status, parse_time, with_flags
from eval_pipeline.traces.surrogates import mend_surrogates

# The keys under which dumps hold a log event's text.
_MESSAGE_KEYS = ("raw_otel_json", "@message", "message")
_OF_A_SPAN = re.compile(rb'\s*\{.*?"(?:startTimeUnixNano|timeUnixNano|resource)"', re.DOTALL)
_STAMP = re.compile(rb"\d{4}-\d\d-\d\dT\S+ (?:[^\s{]\S* (?=\{))?")
_EMPTY, _NO_EVENTS = Raw(b"{}"), Raw(b"[]")


class _Scope(Struct, gc=False):
    name: str | None = None


class _Resource(Struct, gc=False):
    attributes: Raw = _EMPTY


class _Status(Struct, gc=False):
    code: int | str = 0
    message: str | None = None


class _Record(Struct, rename="camel", gc=False):
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    name: str | None = None
    flags: int | None = None
    start_time_unix_nano: int | str | float | None = None
    end_time_unix_nano: int | str | float | None = None
    status: _Status | None = None
    scope: _Scope | None = None
    resource: _Resource | None = None
    attributes: Raw = _EMPTY
    events: Raw = _NO_EVENTS
    time_unix_nano: int | str | float | None = None
    observed_time_unix_nano: int | str | float | None = None
    event_name: str | None = None
    body: Raw = cast(Raw, None)


class _Cell(Struct):
    """A field of a row of Logs Insights."""

    field: str
    value: Raw


_decode = msgspec.json.Decoder(_Record).decode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_events = msgspec.json.Decoder(list[dict[str, Raw] | list[_Cell]]).decode
_decode_attributes = msgspec.json.Decoder(dict[str, Any] | None).decode


def read_message(message: str | bytes | memoryview, location: str) -> list[Span | Reject]:
    """The span or the content record in the text of one log event. Anything else that was logged gives nothing."""
    data = message.encode(errors="replace") if isinstance(message, str) else message
    try:
        record = _decode(data)
        if record.start_time_unix_nano is not None:
            return [_span(record)]
        return _content(record) if record.span_id and record.trace_id else []
    except (ValueError, RecursionError) as error:
        if mended := mend_surrogates(bytes(data)):
            return read_message(mended, location)
        if _OF_A_SPAN.match(data) and b'"spanId"' in bytes(data):
            return [reject(location, f"the record is malformed: {error}", data)]
        return []


def read(fields: dict[str, Raw], data: bytes | memoryview, location: str) -> list[Span | Reject] | None:
    """A record, a log event that holds one, or a reply of FilterLogEvents or Logs Insights. None for anything else."""
    if "startTimeUnixNano" in fields or "timeUnixNano" in fields or "observedTimeUnixNano" in fields:
        return read_message(data, location)
    if (message := _message(fields)) is not None:
        return read_message(message, location)
    listed = next((fields[key] for key in ("events", "logEvents", "results") if key in fields), None)
    if listed is None or not fields.keys().isdisjoint(("traceId", "trace_id", "context")):  # a span's own events
        return None
    try:
        messages = [_message(each if isinstance(each, dict) else _row(each)) for each in _decode_events(listed)]
    except msgspec.ValidationError:
        return None
    if not messages or None in messages:
        return None
    numbered = enumerate(cast(list[str], messages), 1)
    return [each for number, text in numbered for each in read_message(text, f"{location} (event {number})")]


def read_line(line: bytes | memoryview, location: str) -> list[Span | Reject] | None:
    """A line of an export to S3 or of `aws logs tail`, which puts a time before the message. None for any other."""
    stamp = _STAMP.match(line)
    return read_message(line[stamp.end() :], location) if stamp else None


def _row(cells: list[_Cell]) -> dict[str, Raw]:
    return {cell.field: cell.value for cell in cells}


def _message(event: dict[str, Raw]) -> str | memoryview | None:
    key = next((key for key in _MESSAGE_KEYS if key in event), None)
    if key is None or (key == "message" and "timestamp" not in event):
        return None
    text = memoryview(event[key])
    return msgspec.json.decode(text, type=str) if text[0] == ord('"') else text


def _ids(record: _Record) -> tuple[str, str]:
    trace_id, span_id = parse_id(record.trace_id or ""), parse_id(record.span_id or "")
    if not trace_id or not span_id:
        raise ValueError("it has no trace id or no span id")
    return trace_id, span_id


def _span(record: _Record) -> Span:
    status, end = record.status or _Status(), record.end_time_unix_nano
    return Span(
        *_ids(record),
        parse_id(record.parent_span_id or ""),
        record.name or "",
        parse_time(record.start_time_unix_nano or 0),
        parse_time(end) if end and end != "0" else None,
        parse_status(status.code),
        status.message or None,
        record.scope.name if record.scope else None,
        one_line(record.resource.attributes) if record.resource else b"{}",
        with_flags(one_line(record.attributes), record.name, record.flags),
        bytes(record.events),
    )


def _content(record: _Record) -> list[Span | Reject]:
    attributes = _decode_attributes(record.attributes) or {}
    name = str(record.event_name or attributes.get("event.name") or "")
    has_body = record.body is not None and memoryview(record.body)[0] == ord("{")
    if not holds_content(name, _decode_fields(record.body) if has_body else ()):
        return []
    time = parse_time(record.time_unix_nano or record.observed_time_unix_nano or 0)
    resource = one_line(record.resource.attributes) if record.resource else b"{}"
    fields = record.body if has_body else attributes
    return [log_row(*_ids(record), time, name, fields, resource, attributes.get("session.id"))]
