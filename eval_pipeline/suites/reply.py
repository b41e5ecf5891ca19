"""What a target gives back for one message."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from eval_pipeline.cases.case import RecordedCall
from eval_pipeline.suites.failures import NotRunError
from eval_pipeline.traces.messages import Message, chat_message, messages_in, parsed
from eval_pipeline.values import to_text

_USAGE = {
    "gen_ai.usage.input_tokens": ("input_tokens", "inputTokens", "prompt_tokens"),
    "gen_ai.usage.output_tokens": ("output_tokens", "outputTokens", "completion_tokens"),
    "gen_ai.usage.cost": ("cost_usd",),
    "gen_ai.request.model": ("model",),
}


class Reply(Struct):
    text: str
    calls: list[RecordedCall] | None = None  # None when the target does not say
    state: Any = None
    usage: dict[str, Any] = {}  # as attributes of a span
    traced: bool = False  # the target's own spans hold the whole turn


def read_reply(value: Any) -> Reply:
    """A mapping with `output`, or `trajectory` has those parts. Anything else is the answer."""
    if not isinstance(value, Mapping) or not ("output" in value or "trajectory" in value):
        return Reply(answer_text(value))
    state = value.get("state")
    if state is None and (named := value.get("environment_state")):  # as strands-agents-evals has it
        state = {each["name"]: each["state"] for each in parsed(to_text(named))}
    stated = {**value, **usage} if isinstance(usage := value.get("usage"), Mapping) else value
    found = {name: stated[key] for name, keys in _USAGE.items() for key in keys if stated.get(key) is not None}
    return Reply(answer_text(value.get("output")), read_calls(value.get("trajectory")), state, found)


def joined(pieces: list[Any]) -> dict[str, Any]:
    """The reply that a stream adds up to: its text, and the parts of any piece that is a reply itself."""
    reply: dict[str, Any] = {"output": "".join(map(_raw_text, pieces)) or "".join(map(_streamed_text, pieces))}
    for piece in pieces:
        if isinstance(piece, Mapping):
            reply |= {
                key: piece[key] for key in ("output", "trajectory", "state", "usage") if piece.get(key) is not None
            }
    return reply


def _streamed_text(piece: Any) -> str:
    match piece:
        case str(text) | {"data": str(text)} | {"choices": [{"delta": {"content": str(text)}}, *_]}:
            return text
    return ""


def _raw_text(piece: Any) -> str:
    """Strands streams each piece twice, raw under `event` and as `data`. A server may pass on either or both."""
    match piece:
        case {"event": {"contentBlockDelta": {"delta": {"text": str(text)}}}}:
            return text
    return ""


def answer_text(value: Any) -> str:
    if type(value).__name__ == "AgentResult":  # of Strands, which ends each block with a newline
        return str(value).removesuffix("\n")
    if isinstance(value, dict) and value.get("role") == "assistant" and chat_message(value):
        return messages_in(value, "assistant")[0].text or ""
    return to_text(value)


def read_calls(trajectory: Any) -> list[RecordedCall] | None:
    """The calls in a list of tool names, of calls, or of chat messages."""
    if trajectory is None:
        return None
    if hasattr(trajectory, "traces"):  # a Session of strands-agents-evals
        spans = (span for trace in trajectory.traces[-1:] for span in trace.spans if hasattr(span, "tool_call"))
        trajectory = [
            dict(span.tool_call) | {"result": span.tool_result.content, "error": span.tool_result.error}
            for span in spans
        ]
    if not isinstance(trajectory, list | tuple):
        raise NotRunError(f"The target's `trajectory` must be a list, not {type(trajectory).__name__}.")
    if any(isinstance(each, dict) and "role" in each for each in trajectory):
        return _calls_in(messages_in(list(trajectory), "assistant"))
    try:
        return [RecordedCall.model_validate(each) for each in trajectory]
    except ValueError:
        raise NotRunError(
            "The target's `trajectory` must list tool names, chat messages, or {name, arguments, result, error}."
        ) from None


def _calls_in(messages: list[Message]) -> list[RecordedCall]:
    """Those since the user last spoke: an agent's list of messages holds its earlier turns too."""
    asked = [at for at, each in enumerate(messages) if each.role == "user" and not each.results]
    messages = messages[asked[-1] if asked else 0 :]
    results = [result for message in messages for result in message.results]
    calls = []
    for request in (request for message in messages for request in message.requests):
        result = next((each for each in results if each.call_id == request.call_id), None)
        if result:
            results.remove(result)
        text, failed = (result.text, result.failed) if result else (None, False)
        error = (text or "error") if failed else None
        calls.append(RecordedCall(name=request.name, arguments=request.arguments, result=text, error=error))
    return calls
