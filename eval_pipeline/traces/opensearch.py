"""Span documents in OpenSearch: Data Prepper's flat and plain shapes, and the Collector's ss4o."""

from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from eval_pipeline.traces.lost import reject
from eval_pipeline.traces.span import Batch, Reject, Span, one_line, parse_id, parse_status, parse_time

_EMPTY, _NO_EVENTS = Raw(b"{}"), Raw(b"[]")
# How the conventions' names begin. Any other object among the attributes may be an application's own value.
_SPACES = ("gen_ai", "openinference", "traceloop", "gcp", "ai", "langfuse", "session", "user", "http", "db", "rpc")


class _Status(Struct, gc=False):
    code: int | str | None = None
    message: str | None = None


class _Scope(Struct, gc=False):
    name: str | None = None


class _Document(Struct, rename="camel", gc=False):
    """The bulky fields stay JSON. The flat shape's attributes are other keys of the document."""

    trace_id: str
    span_id: str
    start_time: str | int | float
    end_time: str | int | float | None = None
    parent_span_id: str | None = None
    name: str | None = None
    status: _Status | None = None
    instrumentation_scope: _Scope | None = None
    resource: Raw = _EMPTY
    attributes: Raw = _EMPTY
    events: Raw = _NO_EVENTS
    flat_code: int | str | None = field(name="status.code", default=None)
    flat_message: str | None = field(name="status.message", default=None)
    flat_scope: str | None = field(name="instrumentationScope.name", default=None)


_decode = msgspec.json.Decoder(_Document).decode
_decode_fields = msgspec.json.Decoder(dict[str, Raw] | None).decode
_decode_events = msgspec.json.Decoder(list[dict[str, Any]] | None).decode
_encode = msgspec.json.Encoder().encode
_NO_STATUS = _Status()


def read(value: dict[str, Any], location: str) -> Batch | None:
    """A document, a search hit, or a reply's hits. None if the object is something else."""
    if value.keys() in ({"index"}, {"create"}):  # the action line of a bulk file
        return []
    outer = value.get("hits")
    hits = outer.get("hits") if isinstance(outer, dict) else [value]
    documents = [hit.get("_source", hit) for hit in hits if isinstance(hit, dict)] if isinstance(hits, list) else []
    if not any(isinstance(each, dict) and each.keys() >= {"traceId", "spanId", "startTime"} for each in documents):
        return None
    return [
        read_document(_encode(each), location if len(documents) == 1 else f"{location} (hit {number})")
        for number, each in enumerate(documents, 1)
    ]


def read_document(data: bytes | Raw, location: str) -> Span | Reject:
    """The span in one document's JSON."""
    try:
        return _span(data)
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        return reject(location, f"the span document is malformed: {error}", data)


def _span(data: bytes | Raw) -> Span:
    document = _decode(data)
    trace_id, span_id = parse_id(document.trace_id), parse_id(document.span_id)
    if not trace_id or not span_id:
        raise ValueError("it has no trace id or no span id")
    resource, attributes = _resource(bytes(document.resource)), one_line(document.attributes)
    events = one_line(document.events, b"[]")
    if document.flat_code is not None or document.attributes is _EMPTY:
        fields = _decode_fields(data) or {}
        of_span, of_resource = ({name: fields[key] for key, name in each} for each in _flat_attributes(*fields))
        attributes = _encode((_decode_fields(attributes) or {}) | of_span).replace(b"\n", b" ")
        resource = _encode((_decode_fields(resource) or {}) | of_resource).replace(b"\n", b" ")
        if b"@" in events:
            listed = _decode_events(events) or ()
            events = _encode([each | {"attributes": _dotted(each.get("attributes") or {})} for each in listed])
    status, scope = document.status or _NO_STATUS, document.instrumentation_scope
    if b"." not in attributes[: attributes.find(b'":')] and _is_nested(nested := msgspec.json.decode(attributes)):
        attributes, resource = _encode(_unnested(nested)), _encode(_unnested(msgspec.json.decode(resource)))
        listed = _decode_events(events) or ()
        events = _encode([each | {"attributes": _unnested(each.get("attributes") or {})} for each in listed])
    return Span(
        trace_id,
        span_id,
        parse_id(document.parent_span_id or ""),
        document.name or "",
        parse_time(document.start_time),
        parse_time(document.end_time) if document.end_time else None,
        parse_status(status.code if document.flat_code is None else document.flat_code),
        document.flat_message or status.message or None,
        document.flat_scope or (scope and scope.name) or None,
        resource,
        attributes,
        events,
    )


@lru_cache(maxsize=256)  # a service's spans all have the same one
def _resource(text: bytes) -> bytes:
    """The plain shape wraps the attributes, and ss4o does not."""
    return one_line((_decode_fields(text) or {}).get("attributes", Raw(text)))


@lru_cache(maxsize=256)  # spans of one kind have the same keys
def _flat_attributes(*keys: str) -> list[list[tuple[str, str]]]:
    """The keys of a flat document that are attributes of the span, and of its resource, each with its real name."""
    return [
        [(key, key.removeprefix(prefix).replace("@", ".")) for key in keys if key.startswith(prefix)]
        for prefix in ("span.attributes.", "resource.attributes.")
    ]


def _dotted(fields: dict[str, Any]) -> dict[str, Any]:
    """The flat shape writes the dots of a name as `@`."""
    return {key.replace("@", "."): value for key, value in fields.items()}


def _is_nested(attributes: dict[str, Any]) -> bool:
    """An ingest pipeline can turn each dotted name into objects, one inside the other."""
    return not any("." in key for key in attributes) and any(type(attributes.get(key)) is dict for key in _SPACES)


def _unnested(fields: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in fields.items():
        flat |= _unnested(value, f"{prefix}{key}.") if _is_namespace(key, value) else {prefix + key: value}
    return flat


def _is_namespace(key: str, value: Any) -> bool:
    """A tool's data stays whole. So does a value beside its name, as only the name may show it to be a secret."""
    if key in ("arguments", "args", "result", "json_schema", "value"):
        return False
    return type(value) is dict and bool(value) and not ("value" in value and value.keys() & {"key", "name"})
