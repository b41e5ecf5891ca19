"""What is known of a session before it is diagnosed, and what is found in it."""

from dataclasses import dataclass
from typing import NamedTuple

from eval_pipeline.plain_text import shortened
from eval_pipeline.traces.session import Session, ToolCall, Turn

MAX_EVIDENCE = 600


class FailedScore(NamedTuple):
    evaluator: str
    turn: int | None
    seq: int | None
    reason: str | None
    flaw: str | None = None


@dataclass
class Finding:
    """One failure: at a tool call, or else at the agent's span of a turn. The fields are columns of `diagnoses`."""

    category: str
    evidence: str
    turn: int
    seq: int | None = None
    trace_id: str | None = None
    span_id: str | None = None
    confidence: str = "high"
    tool: str | None = None
    expected_tool: str | None = None
    evaluator: str | None = None
    role: str = "other"
    cause: str | None = None
    consequences: str | None = None
    impact: str | None = None
    noticed: str | None = None
    outcome: str | None = None
    fix: str | None = None
    fix_type: str | None = None
    expectation: str | None = None


def located(session: Session, place: Turn | ToolCall, category: str, evidence: str) -> Finding:
    """The span comes from the session, and never from whoever found the failure."""
    turn = place if isinstance(place, Turn) else session.turns[place.turn]
    found = Finding(category, shortened(evidence, MAX_EVIDENCE), turn.index, trace_id=turn.trace_id)
    found.span_id = turn.agents[0].span_id if turn.agents else None
    if isinstance(place, ToolCall):
        found.seq, found.tool, found.span_id = place.seq, place.name, place.span_id or found.span_id
    return found
