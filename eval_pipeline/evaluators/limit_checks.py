"""Code checks on what a session took: time, money and turns."""

from pydantic import NonNegativeFloat, PositiveInt

from eval_pipeline.evaluators.base import evaluator
from eval_pipeline.evaluators.score import Score, not_applicable
from eval_pipeline.evaluators.tool_checks import if_complete
from eval_pipeline.traces.session import Session


def _within(session: Session, value: float, limit: float, reason: str) -> Score:
    # Sums of decimal prices are off in the last binary digit, which must not fail a session that is at the limit.
    return Score(False, reason) if round(value, 9) > limit else if_complete(session, Score(True, reason))


@evaluator(version=1)
def latency(session: Session, max_ms: NonNegativeFloat) -> Score:
    """Every turn was answered within `max_ms` milliseconds. The user's pauses do not count."""
    durations = [turn.duration_ms for turn in session.turns]
    slowest = max((each for each in durations if each is not None), default=0.0)
    if None in durations and slowest <= max_ms:
        return not_applicable("The duration of a turn is unknown.")
    return _within(session, slowest, max_ms, f"The slowest turn took {slowest:,.0f} ms; the limit is {max_ms:,.0f}.")


@evaluator(version=1)
def cost(session: Session, max_usd: NonNegativeFloat) -> Score:
    """The agent's model calls cost at most `max_usd` dollars."""
    if (spent := session.cost_usd) is None:
        return not_applicable("The cost is unknown: the trace has no usage, or `prices` lacks its model.")
    return _within(session, spent, max_usd, f"The session cost ${spent:.4f}; the limit is ${max_usd:g}.")


@evaluator(version=1)
def max_turns(session: Session, limit: PositiveInt) -> Score:
    """The conversation took at most `limit` turns."""
    count = len(session.turns)
    return _within(session, count, limit, f"Turns: {count}; the limit is {limit}.")
