"""The spans of one turn of a trial: a root that names the trial, and below it whatever the target did."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from eval_pipeline.cases.case import RecordedCall
from eval_pipeline.suites.recording import Recording
from eval_pipeline.suites.reply import Reply
from eval_pipeline.times import to_ns
from eval_pipeline.traces.dialects.trial import ROOT_NAME
from eval_pipeline.traces.mapper import map_session
from eval_pipeline.traces.session import ToolCall
from eval_pipeline.traces.span import Span
from eval_pipeline.traces.step import OPAQUE, TRIAL_SCOPE
from eval_pipeline.values import storable, to_json, to_text


class Exchange(Struct):
    """One message to the target, and what came of it."""

    recording: Recording
    message: Any
    start_time: int
    end_time: int = 0
    reply: Reply | None = None
    error: str | None = None


def turn_spans(exchange: Exchange, about: dict[str, Any]) -> list[Span]:
    """`about` holds the attributes that say which trial this is."""
    recording, reply = exchange.recording, exchange.reply
    spans = recording.spans(about["session.id"], exchange.error) if recording.started else []
    if not (reply and reply.traced and spans):  # else the session is exactly what production's would be
        about = about | {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.input.messages": _said("user", exchange.message),
        }
        if reply:
            about |= reply.usage | {"gen_ai.output.messages": _said("assistant", reply.text)}
        if reply is None or reply.calls is None:
            about[OPAQUE] = True
        else:
            spans += _untraced(exchange, reply.calls, list(map_session("", spans, {}).tool_calls) if spans else [])
    root = Span(recording.trace_id, recording.span_id, None, ROOT_NAME, exchange.start_time, exchange.end_time)
    return [_filled(root, about, exchange.error), *spans]


def _said(role: str, message: Any) -> list[dict[str, Any]]:
    return [{"role": role, "parts": [{"type": "text", "content": to_text(message)}]}]


def _untraced(exchange: Exchange, reported: list[RecordedCall], traced: list[ToolCall]) -> Iterator[Span]:
    """The reported calls that have no span, each just after the call that was reported before it."""
    start = exchange.start_time
    for number, call in enumerate(reported, 1):
        if same := next((each for each in traced if each.name == call.name), None):
            traced.remove(same)
            start = max(start, to_ns(same.start_time))
        else:
            yield _tool_span(exchange.recording, number, call, start := start + 1000)


def _tool_span(recording: Recording, number: int, call: RecordedCall, start: int) -> Span:
    """A call that the target only reported has its place in the order, and no duration."""
    span = Span(recording.trace_id, f"{number:016x}", recording.span_id, f"execute_tool {call.name}", start, start - 1)
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": call.name,
        "gen_ai.tool.call.arguments": call.arguments,
        "gen_ai.tool.call.result": None if call.result is None else to_text(call.result),
    }
    return _filled(span, attributes, call.error)


def _filled(span: Span, attributes: dict[str, Any], error: str | None) -> Span:
    span.scope, span.attributes = TRIAL_SCOPE, to_json(attributes)
    if error is not None:
        span.status, span.status_message = "error", storable(error)
    return span
