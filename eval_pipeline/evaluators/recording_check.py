"""The `matches_recording` evaluator, by which a shadow run measures deviation."""

from collections import Counter
from typing import Any, Literal

import msgspec

from eval_pipeline.cases.case import Case
from eval_pipeline.cases.from_session import own_calls
from eval_pipeline.evaluators.base import evaluator
from eval_pipeline.evaluators.score import Flaw, Score, not_applicable, unknown
from eval_pipeline.traces.messages import parsed
from eval_pipeline.traces.session import Session
from eval_pipeline.values import to_json

HANDOFF = "handoff_to_agent"  # how a swarm moves on, rather than a tool that acts on the world


def call_key(name: str, arguments: Any) -> tuple[str, str]:
    """The same for the same call, whatever the order of its keys, and whether it says 5 or 5.0."""
    value = msgspec.json.Decoder(float_hook=_number).decode(to_json(parsed(arguments) or {}))
    return name, msgspec.json.encode(value, order="sorted").decode()


def _number(text: str) -> int | float:
    return int(float(text)) if float(text).is_integer() else float(text)


@evaluator(layer="tool_use", version=2)
def matches_recording(
    session: Session, case: Case | None, compare: Literal["arguments", "tools"] = "arguments"
) -> Score:
    """Each turn made the calls in the case's `recorded_calls`, in any order, and no others."""
    if case is None or case.recorded_calls is None:
        return not_applicable("There is no case with recorded calls.")
    if crash := next((turn.error for turn in session.turns if turn.error and turn.output is None), None):
        return Score(False, f"The agent gave no answer: {crash}")
    if not all(turn.tool_calls_known for turn in session.turns):
        return unknown("The trace would not show tool calls.")

    def key(call: Any) -> tuple[int, str, str]:
        name, arguments = call_key(call.name, call.arguments)
        return call.turn, name, "" if compare == "tools" or name == HANDOFF else arguments

    made, recorded = Counter(map(key, own_calls(session))), Counter(map(key, case.recorded_calls))
    if made == recorded:
        return Score(True, "The same calls were made.")
    extra, lacking = made - recorded, recorded - made
    turn = min(each[0] for each in extra + lacking)
    now, then = (
        ", ".join(f"{name}{arguments[:200]}" for at, name, arguments in calls if at == turn) or "nothing"
        for calls in (extra, lacking)
    )
    right = next((name for at, name, _ in lacking if at == turn), None)
    flaw = Flaw("missed_tool", turn=turn, expected_tool=right)
    if wrong := next((call for call in own_calls(session) if call.turn == turn and key(call) in extra), None):
        is_same = wrong.name == right
        flaw = Flaw("bad_arguments", wrong.seq) if is_same else Flaw("wrong_tool", wrong.seq, expected_tool=right)
    return Score(False, f"In turn {turn} it called {now} in place of {then}.", flaw=flaw)
