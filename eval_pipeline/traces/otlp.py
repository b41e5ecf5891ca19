"""OTLP/JSON to spans. Attribute strings and events are passed on undecoded."""

import re
from typing import Annotated, Any, Generic, TypeVar, cast

import msgspec
from msgspec import Raw, Struct

from eval_pipeline.traces.lost import reject
from eval_pipeline.traces.span import (
    EARLIEST_NS,
    LATEST_NS,
    Reject,
    Span,
    parse_id,
    parse_status,
    parse_time,
    with_flags,
)

SpanT = TypeVar("SpanT")
TimeT = TypeVar("TimeT")
_ABSENT = cast(Raw, None)
_encode = msgspec.json.encode


class _Value(Struct, rename="camel", gc=False, frozen=True):
    string_value: Raw = _ABSENT
    int_value: int | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    bytes_value: str | None = None
    array_value: "_Array | None" = None
    kvlist_value: "_Map | None" = None


class _Pair(Struct, gc=False):
    key: str = ""
    value: _Value = _Value()


class _Array(Struct, gc=False):
    values: list[_Value] = []


class _Map(Struct, gc=False):
    values: list[_Pair] = []


class _Status(Struct, gc=False):
    code: int | str = 0
    message: str | None = None


class _Span(Struct, Generic[TimeT], rename="camel", gc=False):
    trace_id: str
    span_id: str
    start_time_unix_nano: TimeT
    end_time_unix_nano: TimeT | None = None
    parent_span_id: str | None = None
    name: str | None = None
    attributes: list[_Pair] | None = None
    events: Raw = _ABSENT
    status: _Status | None = None
    flags: int | None = None


class _Scope(Struct, gc=False):
    name: str | None = None


class _Resource(Struct, gc=False):
    attributes: list[_Pair] | None = None


class _ScopeSpans(Struct, Generic[SpanT], gc=False):
    scope: _Scope | None = None
    library: _Scope | None = msgspec.field(default=None, name="instrumentationLibrary")  # `scope` before OTLP 0.15
    spans: list[SpanT] | None = None


class _ResourceSpans(Struct, Generic[SpanT], rename="camel", gc=False):
    scope_spans: list[_ScopeSpans[SpanT]] | None = None
    resource: _Resource | None = None
    instrumentation_library_spans: list[_ScopeSpans[SpanT]] | None = None  # scopeSpans before OTLP 0.15


class _Request(Struct, Generic[SpanT], rename="camel", gc=False):
    resource_spans: list[_ResourceSpans[SpanT]] | None = None
    batches: list[_ResourceSpans[SpanT]] | None = None  # Grafana Tempo's name for them
    snake_case: Raw = msgspec.field(default=_ABSENT, name="resource_spans")


class _TextValue(_Value, frozen=True):
    string_value: str | None = None  # type: ignore[assignment]


class _TextPair(Struct, gc=False):
    key: str = ""
    value: _TextValue = _TextValue()


class _Event(Struct, gc=False):
    name: str | None = None
    attributes: list[_TextPair] | dict[str, Any] | None = None


_Nanoseconds = Annotated[int, msgspec.Meta(ge=EARLIEST_NS, le=LATEST_NS)]
# Lax decoding reads OTLP's 64-bit integers, which are written as strings.
_decode_request = msgspec.json.Decoder(_Request[_Span[_Nanoseconds]], strict=False).decode
_decode_envelope = msgspec.json.Decoder(_Request[Raw], strict=False).decode
_decode_span = msgspec.json.Decoder(_Span[str | int | float], strict=False).decode
_decode_events = msgspec.json.Decoder(list[_Event] | None, strict=False).decode


def read_request(data: bytes | memoryview, location: str) -> list[Span | Reject] | None:
    """The spans of one export request, or None if this JSON object is something else."""
    request: _Request[_Span[_Nanoseconds]] | _Request[Raw]
    try:
        request = _decode_request(data)
    except msgspec.ValidationError:
        # Span by span, so that a bad one costs only itself.
        request = _decode_envelope(data)
    if request.resource_spans is not None or request.batches is not None:
        return _spans(request, location)
    if request.snake_case:
        return read_request(_encode(_camel_case(msgspec.json.decode(data))), location)
    return None


def read_events(events: bytes) -> list[tuple[str, dict[str, Any]]]:
    """The name and the attributes of each event."""
    found = []
    for event in _decode_events(events) or ():
        fields = event.attributes
        if not isinstance(fields, dict):
            pairs, fields = fields or (), {}
            for pair in pairs:
                text = pair.value.string_value
                fields[pair.key] = msgspec.json.decode(_encode(_plain(pair.value))) if text is None else text
        found.append((event.name or "", fields))
    return found


def read_value(value: Any) -> Any:
    """The plain value of a decoded OTLP `AnyValue`."""
    typed = msgspec.json.decode(_encode(value), type=_Value, strict=False)
    return msgspec.json.decode(_encode(typed.string_value or _plain(typed)))


def _spans(request: _Request[Any], location: str) -> list[Span | Reject]:
    found: list[Span | Reject] = []
    for group in request.resource_spans or request.batches or ():
        resource = _encode(_as_dict(group.resource.attributes or []) if group.resource else {})
        scopes = group.instrumentation_library_spans if group.scope_spans is None else group.scope_spans
        # Unknown keys are ignored, so spans under a misspelt one would otherwise vanish.
        if scopes is None or any(scoped.spans is None for scoped in scopes):
            found.append(Reject(location, "a resource has no `scopeSpans`, or a scope has no `spans`"))
        for scoped in scopes or ():
            scope = named.name if (named := scoped.scope or scoped.library) else None
            for span in scoped.spans or ():
                try:
                    found.append(_span(span if type(span) is _Span else _odd_span(span), scope, resource))
                except ValueError as error:
                    found.append(reject(f"{location} (span {len(found) + 1})", str(error), _as_json(span)))
    return found


def _as_json(span: _Span[int] | Raw) -> bytes | Raw:
    return span if isinstance(span, Raw) else _encode({"traceId": span.trace_id})


def _odd_span(data: Raw) -> _Span[Any]:
    """A span that may be open, have its times spelt another way, or be unreadable."""
    span = _decode_span(data)
    end = span.end_time_unix_nano
    span.start_time_unix_nano = parse_time(span.start_time_unix_nano)
    span.end_time_unix_nano = parse_time(end) if end and end != "0" else None
    return span


def _span(span: _Span[int], scope: str | None, resource: bytes) -> Span:
    trace_id, span_id = parse_id(span.trace_id), parse_id(span.span_id)
    if not trace_id or not span_id:
        raise ValueError("the span has no trace id or no span id")
    parent, status, name = span.parent_span_id, span.status, span.name or ""
    attributes = _encode(_as_dict(span.attributes)) if span.attributes else b"{}"
    if parent and "invoke_agent" in name:
        attributes = with_flags(attributes, name, span.flags)
    return Span(
        trace_id,
        span_id,
        parse_id(parent) if parent else None,
        name,
        span.start_time_unix_nano,
        span.end_time_unix_nano,
        parse_status(status.code) if status else "unset",
        (status.message or None) if status else None,
        scope,
        resource,
        attributes,
        bytes(span.events) if span.events else b"[]",
    )


def _as_dict(attributes: list[_Pair]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for pair in attributes:
        value = pair.value
        # Nearly all values are strings or counts, and they skip the call.
        found[pair.key] = value.string_value or value.int_value or _plain(value)
    return found


def _plain(value: _Value) -> Any:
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
