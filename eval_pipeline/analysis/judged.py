"""The things that an evaluator gave a verdict on, at the level of detail of a label."""

from typing import Literal

Level = Literal["session", "turn", "call"]
LEVELS: tuple[Level, ...] = ("session", "turn", "call")
Subject = tuple[str, int | None, int | None]  # session_id, turn, seq

# The place in LEVELS of a row of `scores` or `labels`. A `seq` with no turn numbers assertions, not calls.
DEPTH = "(case when turn is null then 0 when seq is null then 1 else 2 end)"


def at_depth(subject: Subject, depth: int) -> Subject:
    session_id, turn, seq = subject
    return session_id, turn if depth > 0 else None, seq if depth > 1 else None


def verdicts(depth: int) -> str:
    """A query for the verdicts of `$evaluator` on sessions, turns or calls.

    One passes when all its rows do. Where a row is not scored, the others are not taken for the whole.
    """
    return f"""
    select day, run, evaluator_version, session_id,
           {"turn" if depth > 0 else "null::bigint"} as turn, {"seq" if depth > 1 else "null::bigint"} as seq,
           max(judge_model) as judge_model, bool_and(passed) as passed
    from scores where evaluator = $evaluator and status <> 'not_applicable'
    group by 1, 2, 3, 4, 5, 6 having count(passed) = count(*)"""
