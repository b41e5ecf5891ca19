"""Langfuse observations, as its API returns them and its JSON exports hold them.

What Langfuse took out of a span's attributes is put back under the names that its own SDK uses.
"""

from typing import Any

import msgspec
from msgspec import Struct

from eval_pipeline.traces.messages import parsed
from eval_pipeline.traces.span import Batch, Reject, Span, parse_time


class _Trace(Struct, rename="camel", kw_only=True):
    id: str
    input: Any = None
    output: Any = None
    session_id: str | None = None
    user_id: str | None = None
    version: str | None = None
    release: str | None = None
    environment: str | None = None
    tags: list[str] | None = None


class _Observation(_Trace, kw_only=True):
    type: str
    start_time: str
    end_time: str | None = None
    trace_id: str | None = None
    parent_observation_id: str | None = None
    name: str | None = None
    level: str | None = None
    status_message: str | None = None
    model: str | None = None
    provided_model_name: str | None = None
    usage_details: Any = None
    cost_details: Any = None
    metadata: Any = None


def read(value: dict[str, Any], location: str) -> Batch | None:
    """One observation, a page of them under `data`, or a trace with its `observations`. None for anything else."""
    items = [value] if _is_observation(value) else value.get("observations", value.get("data"))
    if not isinstance(items, list) or not any(map(_is_observation, items)):
        return None
    outer = value.get("trace", value)
    described = "observations" in value and isinstance(outer, dict) and "id" in outer
    trace = msgspec.convert(outer, _Trace) if described else _Trace(id="")
    found: list[Span | Reject] = []
    for number, item in enumerate(items, 1):
        try:
            found.append(_span(msgspec.convert(item, _Observation), trace))
        except ValueError as error:
            found.append(Reject(f"{location} (observation {number})", str(error)))
    return found


def _is_observation(item: Any) -> bool:
    return isinstance(item, dict) and item.keys() >= {"id", "type", "startTime"}


def _span(item: _Observation, trace: _Trace) -> Span:
    if not item.id or not (trace_id := item.trace_id or trace.id):
        raise ValueError("the observation has no id or no trace id")
    metadata = _flat(parsed(item.metadata))
    attributes, resource, scope = (
        _take(metadata, prefix) for prefix in ("attributes.", "resourceAttributes.", "scope.")
    )
    speaks_for_trace = not item.parent_observation_id and item.input is None and item.output is None
    said = trace if speaks_for_trace else item
    restored = {
        "langfuse.observation.type": item.type.lower(),
        "langfuse.observation.level": item.level or "DEFAULT",
        "langfuse.observation.input": said.input,
        "langfuse.observation.output": said.output,
        "langfuse.observation.model.name": item.model or item.provided_model_name,
        "langfuse.observation.usage_details": item.usage_details,
        "langfuse.observation.cost_details": item.cost_details,
        "langfuse.observation.metadata": metadata,
        "langfuse.version": item.version or trace.version,
        "langfuse.release": item.release or trace.release,
        "langfuse.environment": item.environment or trace.environment,
        "langfuse.trace.tags": item.tags or trace.tags,
        "session.id": item.session_id or trace.session_id,
        "user.id": item.user_id or trace.user_id,
    }
    start = parse_time(item.start_time)
    return Span(
        trace_id,
        item.id,
        item.parent_observation_id or None,
        item.name or "",
        start,
        parse_time(item.end_time) if item.end_time else start if item.type == "EVENT" else None,
        "error" if item.level == "ERROR" else "unset",
        item.status_message or None,
        str(scope["name"]) if scope.get("name") else None,
        msgspec.json.encode(resource),
        msgspec.json.encode(
            attributes | {key: each for key, each in restored.items() if each not in (None, "", {}, [])}
        ),
    )


def _flat(metadata: Any) -> dict[str, Any]:
    """Version 3 nests the span's attributes, resource and scope; version 4 writes dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in metadata.items() if isinstance(metadata, dict) else ():
        if key in ("attributes", "resourceAttributes", "scope") and isinstance(value, dict):
            flat |= {f"{key}.{name}": each for name, each in value.items()}
        else:
            flat[key] = value
    return flat


def _take(metadata: dict[str, Any], prefix: str) -> dict[str, Any]:
    return {key.removeprefix(prefix): metadata.pop(key) for key in list(metadata) if key.startswith(prefix)}
