"""A production session as a case that can be replayed."""

import base64
from collections.abc import Iterator
from datetime import timedelta

from eval_pipeline.cases.case import Case, CaseTurn, RecordedCall
from eval_pipeline.traces.session import Session, ToolCall, Turn


def can_replay(session: Session) -> bool:
    """Whether the trace holds all that the user said, and all that the tools were asked and answered."""
    turns = [turn for turn in session.turns if not turn.silent]
    calls_known = all(call.result is not None or call.error is not None for call in own_calls(session))
    images_known = not any(turn.images for turn in turns[1:]) and all(each.data for t in turns for each in t.images)
    whole = all(turn.input and turn.tool_calls_known and not turn.error for turn in turns)
    return bool(turns) and session.complete and whole and calls_known and images_known


def case_from_session(session: Session) -> Case:
    """With every user turn and the recorded calls, and no expectations."""
    turns = [turn for turn in session.turns if not turn.silent and turn.input is not None]
    places = {turn.index: place for place, turn in enumerate(turns)}
    calls = [
        RecordedCall(
            name=call.name,
            arguments=call.arguments,
            result=call.result,
            error=call.error,
            turn=places.get(call.turn, 0),
        )
        for call in own_calls(session)
    ]
    about = {"start_time": session.start_time.isoformat(), "agent_version": session.agent_version}
    return Case(
        name=session.session_id[:500],
        input=turns[0].input,
        images=[base64.b64encode(image.data).decode() for image in turns[0].images if image.data],
        turns=[CaseTurn(input=turn.input) for turn in turns[1:]],
        recorded_calls=calls,
        from_session=session.session_id,
        metadata=about | ({"user_id": session.user_id} if session.user_id else {}),
    )


def own_calls(session: Session) -> Iterator[ToolCall]:
    """Without the calls of a sub-agent that ran as a tool: that tool's recorded result stands for them."""
    return (call for turn in session.turns for call in turn.tool_calls if not _inside_a_tool(call, turn))


def _inside_a_tool(call: ToolCall, turn: Turn) -> bool:
    above, run = set(), call.agent_run
    while run < len(turn.agents) and (parent := turn.agents[run].parent) is not None and parent not in above:
        above.add(run := parent)
    return bool(above) and any(
        other.agent_run in above
        and other.start_time <= call.start_time <= other.start_time + timedelta(milliseconds=other.duration_ms or 0)
        for other in turn.tool_calls
    )
