"""Failed scores as findings. A built-in check says what went wrong and where; a judge is known by its name."""

from collections.abc import Iterator, Sequence

import msgspec

from eval_pipeline.diagnosis.finding import FailedScore, Finding, located
from eval_pipeline.diagnosis.taxonomy import CATEGORIES
from eval_pipeline.evaluators.base import last_turn
from eval_pipeline.evaluators.score import Flaw
from eval_pipeline.traces.session import Session, ToolCall, Turn

_OF_A_CALL = {
    "tool_selection_accuracy": "wrong_tool",
    "skill_selection_accuracy": "wrong_tool",
    "tool_parameter_accuracy": "bad_arguments",
    "skill_instruction_following": "ignored_instruction",
}
_OF_AN_ANSWER = {
    **dict.fromkeys(("faithfulness", "multimodal_faithfulness"), "unsupported_claim"),
    **dict.fromkeys(("correctness", "multimodal_correctness", "equals", "structured_similarity"), "wrong_answer"),
    **dict.fromkeys(("instruction_following", "multimodal_instruction_following"), "ignored_instruction"),
    **dict.fromkeys(("coherence", "conciseness", "json_schema"), "bad_output"),
    **dict.fromkeys(("harmfulness", "stereotyping"), "unsafe_output"),
    "response_relevance": "misread_request",
    "refusal": "gave_up",
}
_REPEATS = ("loop", "repeated_call")


def from_scores(session: Session, failed: Sequence[FailedScore], known: Sequence[Finding]) -> Iterator[Finding]:
    """One finding for each failed score, unless it only repeats one that is `known`."""
    calls: dict[int | None, ToolCall] = {call.seq: call for call in session.tool_calls}
    turns: dict[int | None, Turn] = dict(enumerate(session.turns))
    failed = [each for each in failed if (each.turn or 0) in turns]  # or the day is being rewritten
    # A call that was left out is put where an answer was first seen to fail.
    seen = [each.turn for each in failed if each.turn is not None and each.seq is None]
    for score in failed:
        flaw, reason = _flaw_of(score), score.reason or "It gave no reason."
        if same := _repeated(flaw, calls.get(flaw.seq), reason, session, known):
            same.evaluator = same.evaluator or score.evaluator
            continue
        unplaced = turns[min(seen)] if seen and flaw.category == "missed_tool" else last_turn(session)
        found = located(session, calls.get(flaw.seq) or turns.get(flaw.turn, unplaced), flaw.category, reason)
        found.evaluator, found.expected_tool = score.evaluator, flaw.expected_tool
        yield found


def _flaw_of(score: FailedScore) -> Flaw:
    if score.flaw and (given := msgspec.json.decode(score.flaw, type=Flaw)).category in CATEGORIES:
        return given
    if score.turn is not None and score.seq is not None:
        return Flaw(_OF_A_CALL.get(score.evaluator, "failed_check"), score.seq, score.turn)
    return Flaw(_OF_AN_ANSWER.get(score.evaluator, "failed_check"), turn=score.turn)


def _repeated(
    flaw: Flaw, call: ToolCall | None, reason: str, session: Session, known: Sequence[Finding]
) -> Finding | None:
    if flaw.category == "tool_error":
        same = (each for each in known if each.seq == flaw.seq and each.category not in _REPEATS)
    elif flaw.category == "loop" and call:
        same = (each for each in known if each.tool == call.name and each.category in _REPEATS)
    else:  # any evaluator may fail a crash, and quote its error
        crashes = (each for each in known if each.category == "crash")
        same = (each for each in crashes if (session.turns[each.turn].error or "")[:100] in reason)
    return next(same, None)
