"""Finds the scores of a user's evaluator that hold only because two masks, which may hide anything, look alike."""

from collections.abc import Callable, Iterator
from itertools import count, repeat
from typing import Any

from pydantic import BaseModel

from eval_pipeline.cases.case import Case
from eval_pipeline.evaluators.score import MASKED, Row, Score
from eval_pipeline.evaluators.transcript import PLAIN_MASK
from eval_pipeline.traces.session import Session, decode_session, encode_session


def unless_masks_decide(
    rows: Callable[[Session, Case | None], list[Row]], session: Session, case: Case | None
) -> list[Row]:
    """The rows for a copy of the session. One that changes when no two masks are alike is `unknown`."""
    text = encode_session(session).decode()
    as_stored = rows(decode_session(text), case)
    if len(PLAIN_MASK.findall(text + repr(case))) < 2:
        return as_stored

    def changed(numbers: Iterator[int]) -> set[int]:
        other = rows(decode_session(_numbered(text, numbers)), _numbered(case, numbers))
        return {place for place, pair in enumerate(zip(as_stored, other, strict=True)) if _differ(*pair)}

    # One that also changes when all get the same number goes by their length or spelling, not by their being equal.
    doubtful = (differing := changed(count())) and differing - changed(repeat(0))
    return [(*row[:2], MASKED) if place in doubtful else row for place, row in enumerate(as_stored)]


def _differ(one: Row, other: Row) -> bool:
    first, second = one[2], other[2]
    assert isinstance(first, Score) and isinstance(second, Score)
    return (first.status, first.score, first.passed) != (second.status, second.score, second.passed)


def _numbered(value: Any, numbers: Iterator[int]) -> Any:
    if isinstance(value, str):
        return PLAIN_MASK.sub(lambda mask: f"{mask[0]}_{next(numbers):06}", value)
    if isinstance(value, BaseModel):
        return value.model_copy(update=_numbered(vars(value), numbers))
    if isinstance(value, dict):
        return {key: _numbered(item, numbers) for key, item in value.items()}
    return [_numbered(item, numbers) for item in value] if isinstance(value, list) else value
