"""What a session's spans leave out or repeat, which only shows once all its turns are known."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise

from eval_pipeline.times import to_datetime
from eval_pipeline.traces.logs import LOG_SCOPE
from eval_pipeline.traces.session import ToolCall, Turn
from eval_pipeline.traces.span import Reject
from eval_pipeline.traces.step import TRIAL_SCOPE, Step

Trace = tuple[list[Step], list[Step]]  # all its steps, and those that are the agent's work
_SERVICES = ("http.", "url.", "db.", "rpc.", "messaging.")
_PAUSES = ("Interrupt", "ApprovalRequired", "CallDeferred")


def is_unknown(trace: Trace) -> bool:
    """Whether no dialect reads any of its spans. Work in the background, such as saving memories, is known."""
    steps, work = trace
    return not work and not any(step.kind or step.span.scope == TRIAL_SCOPE for step in steps)


def unread_turns(traces: Sequence[Trace]) -> list[Turn]:
    """An incomplete turn for each unknown trace that may be one, so that no other turn is judged in its place."""
    known = [steps for steps, work in traces if work]
    entrances = {steps[0].span.name for steps in known}
    starts = [steps[0].span.start_time for steps in known]
    busy_until = [0, *accumulate((max(step.span.end_time or 0 for step in steps) for steps in known), max)]
    turns = []
    for steps, _ in filter(is_unknown, traces) if known else ():
        first = steps[0].span
        during_a_turn = first.start_time < busy_until[bisect_right(starts, first.start_time)]
        # Such as a call that fetches the history or sends feedback, unless it came in the way that turns do.
        ordinary = first.name not in entrances and all(map(_is_service_call, steps))
        if not during_a_turn and not ordinary:
            turns.append(_unread(first.trace_id, first.start_time))
    return turns


def _is_service_call(step: Step) -> bool:
    if step.attributes.get("gen_ai.operation.name") in ("create_agent", "embeddings"):
        return True
    return any(key.startswith(_SERVICES) for key in step.attributes)


def _unread(trace_id: str, start: int) -> Turn:
    return Turn(trace_id=trace_id, start_time=to_datetime(start), complete=False)


def awaited_spans(steps: list[Step]) -> list[Reject]:
    """A content record that found no span to join shows that the span is missing, just as a reject does."""
    return [Reject("", "", trace_ids=(step.span.trace_id,)) for step in steps if step.span.scope == LOG_SCOPE]


def mark_lost(turns: list[Turn], steps: list[Step], rejects: Sequence[Reject]) -> None:
    """Makes incomplete the turns that a rejected record may have belonged to, unless it was only a copy."""
    span_ids, trace_ids = {step.span.span_id for step in steps}, {step.span.trace_id for step in steps}
    with_turns, last_start = {turn.trace_id for turn in turns}, max(step.span.start_time for step in steps)
    damaged: set[str] = set()
    all_damaged = False
    for each in rejects if turns else ():
        if each.span_ids and span_ids.issuperset(each.span_ids):
            continue
        if trace_ids.isdisjoint(each.trace_ids):  # a whole trace, whose time is unknown: it may be the last
            if (trace_id := each.trace_ids[0] if each.trace_ids else "") not in with_turns:
                with_turns.add(trace_id)
                turns.append(_unread(trace_id, last_start))
        else:
            damaged.update(each.trace_ids)
            all_damaged = all_damaged or with_turns.isdisjoint(each.trace_ids)
    for turn in turns:
        if all_damaged or turn.trace_id in damaged:
            turn.complete = False


def drop_paused_calls(turns: list[Turn]) -> None:
    """A call that waited for approval is recorded again when it is resumed, before any model is asked."""
    for earlier, later in pairwise(turns):
        if not (earlier.tool_calls and later.tool_calls):
            continue
        asked = later.model_calls[0].start_time if later.model_calls else None
        for call in later.tool_calls:
            if asked is None or call.start_time < asked:
                paused = (each for each in reversed(earlier.tool_calls) if _resumes(call, each, asked is not None))
                if (first := next(paused, None)) is not None:
                    earlier.tool_calls = [each for each in earlier.tool_calls if each is not first]


def _resumes(call: ToolCall, first: ToolCall, has_models: bool) -> bool:
    unfinished = any(word in first.error for word in _PAUSES) if first.error else first.result is None
    same = call.call_id == first.call_id if call.call_id and first.call_id else has_models
    return unfinished and same and (call.name, call.arguments) == (first.name, first.arguments)
