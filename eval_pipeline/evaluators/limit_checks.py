"""Code checks on what a session took: time, money and turns."""

from pydantic import NonNegativeFloat, PositiveInt

from eval_pipeline.evaluators.base import evaluator
from eval_pipeline.evaluators.score import Flaw, Score, not_applicable, unknown
from eval_pipeline.evaluators.tool_checks import if_complete
from eval_pipeline.traces.session import Session

_COSTLY = Flaw("costly")


def _within(session: Session, value: float, limit: float, reason: str, flaw: Flaw = _COSTLY) -> Score:
    # Sums of decimal prices are off in the last binary digit, which must not fail a session that is at the limit.
    return Score(False, reason, flaw=flaw) if round(value, 9) > limit else if_complete(session, Score(True, reason))


@evaluator(version=2)
def latency(session: Session, max_ms: NonNegativeFloat) -> Score:
    """Every turn was answered within `max_ms` milliseconds. The user's pauses do not count."""
    if crashed := next((turn for turn in session.turns if turn.error and turn.output is None), None):
        return Score(False, f"Turn {crashed.index} was never answered: {crashed.error}")
    durations = [turn.duration_ms for turn in session.turns]
    slowest = max((each for each in durations if each is not None), default=0.0)
    if None in durations and slowest <= max_ms:
        return unknown("The duration of a turn is unknown.")
    reason = f"The slowest turn took {slowest:,.0f} ms; the limit is {max_ms:,.0f}."
    return _within(session, slowest, max_ms, reason, Flaw("slow", turn=durations.index(slowest) if slowest else None))


@evaluator(version=2)
def cost(session: Session, max_usd: NonNegativeFloat) -> Score:
    """The agent's model calls cost at most `max_usd` dollars."""
    if (spent := session.cost_usd) is None:
        known = sum(call.cost_usd or 0 for call in session.model_calls)
        if round(known, 9) > max_usd:
            return Score(False, f"The session cost at least ${known:.4f}; the limit is ${max_usd:g}.", flaw=_COSTLY)
        return (unknown if known else not_applicable)("The trace lacks a call's usage, or `prices` lacks its model.")
    return _within(session, spent, max_usd, f"The session cost ${spent:.4f}; the limit is ${max_usd:g}.")


@evaluator(version=2)
def max_turns(session: Session, limit: PositiveInt) -> Score:
    """The conversation took at most `limit` turns."""
    count = len(session.turns)
    return _within(session, count, limit, f"Turns: {count}; the limit is {limit}.")
