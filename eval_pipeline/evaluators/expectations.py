"""What a case expects of a session, and of each of its turns."""

from collections.abc import Callable
from typing import Any

import msgspec

from eval_pipeline.cases.case import Case, Expectations
from eval_pipeline.evaluators.base import last_turn
from eval_pipeline.evaluators.json_values import as_json
from eval_pipeline.evaluators.score import Score, unknown
from eval_pipeline.evaluators.transcript import tag
from eval_pipeline.traces.session import Session, Turn

_NOTHING = Expectations()


def of_turn(turn: Turn, session: Session, case: Case | None) -> Expectations:
    """A case with no script can still lead to many turns, as with a simulated user. It speaks of the last."""
    if case is None or not (case.turns or turn is last_turn(session)):
        return _NOTHING
    return case.of_turn(turn.index)


def against_case(
    session: Session, case: Case | None, field: str, given: Any, check: Callable[[Session, Any], Score]
) -> Score | None:
    """Checks the session against `given`, or else against the case and each scripted turn. The worst score counts.

    None means that nothing is expected.
    """
    if given is not None or case is None:
        return None if given is None else check(session, given)
    scores = [] if getattr(case, field) is None else [check(session, getattr(case, field))]
    for index, scripted in enumerate(case.turns, 1):
        if (expected := getattr(scripted, field)) is None:
            continue
        if index < len(session.turns):
            score = check(msgspec.structs.replace(session, turns=[session.turns[index]]), expected)
        elif session.complete:
            score = Score(False, "The conversation ended before it.")
        else:
            score = unknown("The session is incomplete.")
        scores.append(msgspec.structs.replace(score, reason=f"Turn {index}: {score.reason}"))
    # A shortfall settles the matter. Otherwise a part that could not be checked leaves it open.
    return min(scores, key=lambda each: (1, 0) if each.score is None else (each.score, 1), default=None)


def as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else msgspec.json.encode(as_json(value)).decode()


def note(name: str, value: Any) -> list[str]:
    """A value of the case or the settings, if there is one, as a judge is shown it."""
    return [] if value is None else [tag(name, as_text(value))]
