"""What the AWS blueprint's graders check beyond our built-in evaluators."""

from pydantic import PositiveInt

from eval_pipeline.cases.case import Case
from eval_pipeline.evaluators.base import evaluator
from eval_pipeline.evaluators.score import Score, not_applicable
from eval_pipeline.traces.session import Session


@evaluator(layer="tool_use", version=1)
def no_needless_tools(session: Session, case: Case | None) -> Score:
    """No tool was called in answer to an input that expects none."""
    if case is None or case.expected_trajectory != []:
        return not_applicable("The case does not rule out tools.")
    called = [call.name for call in session.turns[0].tool_calls]
    return Score(not called, f"Called {', '.join(called)}." if called else "No tool was called.")


@evaluator(version=1)
def token_limit(session: Session, limit: PositiveInt) -> Score:
    """No turn used more than `limit` tokens."""
    used = [turn.input_tokens + (turn.output_tokens or 0) for turn in session.turns if turn.input_tokens is not None]
    if not used:
        return not_applicable("The trace holds no usage.")
    return Score(max(used) <= limit, f"The largest turn used {max(used):,} tokens; the limit is {limit:,}.")
