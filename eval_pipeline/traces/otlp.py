"""OTLP/JSON to spans. Attribute strings and events are passed on undecoded."""

import re
from collections.abc import Iterator
from typing import Any, Generic, TypeVar, cast

import msgspec
from msgspec import Raw, Struct

from eval_pipeline.traces.span import Reject, Span, parse_id, parse_time

SpanT = TypeVar("SpanT")
_STATUS = {1: "ok", 2: "error", "STATUS_CODE_OK": "ok", "STATUS_CODE_ERROR": "error"}
_ABSENT = cast(Raw, None)
_encode = msgspec.json.encode


class Value(Struct, rename="camel", gc=False, frozen=True):
    string_value: Raw = _ABSENT
    int_value: int | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    bytes_value: str | None = None
    array_value: "_Array | None" = None
    kvlist_value: "_Map | None" = None


class KeyValue(Struct, gc=False):
    key: str = ""
    value: Value | None = None


class _Array(Struct, gc=False):
    values: list[Value] = []


class _Map(Struct, gc=False):
    values: list[KeyValue] = []


class _Status(Struct, gc=False):
    code: int | str = 0
    message: str | None = None


class _Span(Struct, rename="camel", gc=False):
    trace_id: str
    span_id: str
    start_time_unix_nano: str | int | float
    end_time_unix_nano: str | int | float | None = None
    parent_span_id: str | None = None
    name: str = ""
    attributes: list[KeyValue] | None = None
    events: Raw = _ABSENT
    status: _Status | None = None


class _Scope(Struct, gc=False):
    name: str | None = None


class _Resource(Struct, gc=False):
    attributes: list[KeyValue] | None = None


class _ScopeSpans(Struct, Generic[SpanT], gc=False):
    scope: _Scope | None = None
    spans: list[SpanT] = []


class _ResourceSpans(Struct, Generic[SpanT], rename="camel", gc=False):
    scope_spans: list[_ScopeSpans[SpanT]] = []
    resource: _Resource | None = None
    instrumentation_library_spans: list[_ScopeSpans[SpanT]] = []  # the name of scopeSpans before OTLP 0.15


class _Request(Struct, Generic[SpanT], rename="camel", gc=False):
    resource_spans: list[_ResourceSpans[SpanT]] | None = None
    snake_case: Raw = msgspec.field(default=_ABSENT, name="resource_spans")


class _Event(Struct, gc=False):
    name: str = ""
    attributes: list[KeyValue] | None = None


# Lax decoding reads OTLP's 64-bit integers, which are written as strings.
_decode_request = msgspec.json.Decoder(_Request[_Span], strict=False).decode
_decode_envelope = msgspec.json.Decoder(_Request[Raw], strict=False).decode
_decode_span = msgspec.json.Decoder(_Span, strict=False).decode
_decode_events = msgspec.json.Decoder(list[_Event] | None, strict=False).decode


def read_request(data: bytes | memoryview, location: str) -> Iterator[Span | Reject] | None:
    """The spans of one export request, or None if this JSON object is something else."""
    request: _Request[_Span] | _Request[Raw]
    try:
        request = _decode_request(data)
    except msgspec.ValidationError:
        # Span by span, so that a bad one costs only itself.
        request = _decode_envelope(data)
    if request.resource_spans is not None:
        return _spans(request, location)
    if request.snake_case:
        return read_request(_encode(_camel_case(msgspec.json.decode(data))), location)
    return None


def read_events(events: bytes) -> list[tuple[str, list[KeyValue]]]:
    """The name and the attributes of each event. `decoded` gives the attributes' values."""
    return [(event.name, event.attributes or []) for event in _decode_events(events) or ()]


def decoded(attributes: list[KeyValue]) -> dict[str, Any]:
    result: dict[str, Any] = msgspec.json.decode(_as_object(attributes))
    return result


def _spans(request: _Request[Any], location: str) -> Iterator[Span | Reject]:
    number = 0
    for group in request.resource_spans or ():
        resource = _as_object(group.resource.attributes if group.resource else None)
        for scoped in group.scope_spans or group.instrumentation_library_spans:
            scope = scoped.scope.name if scoped.scope else None
            for span in scoped.spans:
                number += 1
                try:
                    yield _span(_decode_span(span) if isinstance(span, Raw) else span, scope, resource)
                except ValueError as error:
                    yield Reject(f"{location} (span {number})", str(error))


def _span(span: _Span, scope: str | None, resource: bytes) -> Span:
    if not span.trace_id.strip("0") or not span.span_id.strip("0"):
        raise ValueError("the span has no trace id or no span id")
    parent, end, status = span.parent_span_id, span.end_time_unix_nano, span.status
    return Span(
        parse_id(span.trace_id),
        parse_id(span.span_id),
        parse_id(parent) if parent and parent.strip("0") else None,
        span.name,
        parse_time(span.start_time_unix_nano),
        parse_time(end) if end and end != "0" else None,
        _STATUS.get(status.code, "unset") if status else "unset",
        (status.message or None) if status else None,
        scope,
        resource,
        _as_object(span.attributes),
        bytes(span.events) if span.events else b"[]",
    )


def _as_object(attributes: list[KeyValue] | None) -> bytes:
    return _encode(_as_dict(attributes)) if attributes else b"{}"


def _as_dict(attributes: list[KeyValue]) -> dict[str, Any]:
    # Strings are nearly all of the values, so they skip the call.
    return {pair.key: pair.value and (pair.value.string_value or _plain(pair.value)) for pair in attributes}


def _plain(value: Value) -> Any:
    if value.int_value is not None:
        return value.int_value
    if value.array_value:
        return [item.string_value or _plain(item) for item in value.array_value.values]
    if value.kvlist_value:
        return _as_dict(value.kvlist_value.values)
    if value.double_value is not None:
        return value.double_value
    return value.bytes_value if value.bool_value is None else value.bool_value


def _camel_case(value: Any) -> Any:
    """Respells the keys that protobuf can write in snake case. Users' names are values in OTLP, never keys."""
    if isinstance(value, list):
        return [_camel_case(item) for item in value]
    if isinstance(value, dict):
        return {re.sub("_(.)", lambda m: m[1].upper(), key): _camel_case(item) for key, item in value.items()}
    return value
