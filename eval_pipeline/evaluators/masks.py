"""Finds the scores of a user's evaluator that would change with what a mask hides."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import count, repeat
from types import FunctionType
from typing import Any

from pydantic import BaseModel

from eval_pipeline.cases.case import Case
from eval_pipeline.code_version import constants_of
from eval_pipeline.evaluators.score import MASKED, Row, Score
from eval_pipeline.evaluators.transcript import PLAIN_MASK
from eval_pipeline.privacy import personal
from eval_pipeline.traces.session import Session, decode_session, encode_session

_FINDERS = {"REDACTED_EMAIL": personal.emails, "REDACTED_PHONE": personal.phones, "REDACTED_CARD": personal.cards}
_ANY_VALUES = {
    "REDACTED_EMAIL": "someone@example.com",
    "REDACTED_PHONE": "415-555-0132",
    "REDACTED_CARD": "4111111111111111",
}
_MOST_NAMED = 3  # of each kind, since each costs a run

Swap = Callable[[str], str]  # from a mask to what is put in its place


def unless_masks_decide(
    rows: Callable[[Session, Case | None], list[Row]], check: Callable[..., Any], session: Session, case: Case | None
) -> list[Row]:
    """The rows that `check` gives for a copy of the session. One that depends on a hidden value is `unknown`.

    Each test has a control, so that a check which goes by a mask's length or spelling keeps its score.
    """
    text = encode_session(session).decode()
    as_stored = rows(decode_session(text), case)
    if not (masks := PLAIN_MASK.findall(text + repr(case))):
        return as_stored

    def swapped(swap: Swap) -> list[Row]:
        return rows(decode_session(_swapped(text, swap)), _swapped(case, swap))

    doubtful: set[int] = set()
    if len(masks) > 1 and (changed := _differing(as_stored, swapped(partial(_numbered, count())))):
        doubtful = changed - _differing(as_stored, swapped(partial(_numbered, repeat(0))))
    named = _named_values(check) if isinstance(check, FunctionType | partial) else []  # others may not be hashable
    for guess in (_ANY_VALUES, *named):
        if guess.keys() & masks and (changed := _differing(as_stored, guessed := swapped(partial(_guessed, guess)))):
            blanks = {mask: "x" * len(value) for mask, value in guess.items()}
            doubtful |= changed & _differing(guessed, swapped(partial(_guessed, blanks)))
    return [(*row[:2], MASKED) if place in doubtful else row for place, row in enumerate(as_stored)]


@lru_cache(256)
def _named_values(check: Callable[..., Any]) -> list[dict[str, str]]:
    """The values in a check's code and settings that a mask could hide. `@domain` stands for an address there."""
    text = re.sub(r"(?<=['\"])@", "someone@", constants_of(check))
    return [
        {mask: value}
        for mask, find in _FINDERS.items()
        for value in list(dict.fromkeys(text[start:end] for start, end in find(text)))[:_MOST_NAMED]
    ]


def _numbered(numbers: Iterator[int], mask: str) -> str:
    return f"{mask}_{next(numbers):06}"


def _guessed(values: dict[str, str], mask: str) -> str:
    return values.get(mask, mask)


def _differing(one: list[Row], other: list[Row]) -> set[int]:
    return {place for place, (a, b) in enumerate(zip(one, other, strict=True)) if _result(a) != _result(b)}


def _result(row: Row) -> object:
    score = row[2]
    assert isinstance(score, Score)
    return score.status, score.score, score.passed


def _swapped(value: Any, swap: Swap) -> Any:
    if isinstance(value, str):
        return PLAIN_MASK.sub(lambda mask: swap(mask[0]), value)
    if isinstance(value, BaseModel):
        return value.model_copy(update=_swapped(vars(value), swap))
    if isinstance(value, dict):
        return {key: _swapped(item, swap) for key, item in value.items()}
    return [_swapped(item, swap) for item in value] if isinstance(value, list) else value
