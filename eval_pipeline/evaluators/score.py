"""What an evaluator answers."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, Literal, get_args

from msgspec import Struct

Status = Literal["scored", "not_applicable", "unknown", "error", "skipped"]
_STATUSES = get_args(Status)


class Score(Struct, gc=False):
    """`score` lies in 0 to 1, and higher is better. It and `passed` are None unless the status is "scored"."""

    score: float | None = None
    reason: str | None = None
    label: str | None = None
    passed: bool | None = None  # when left out, the evaluator's `pass_at` decides
    status: Status = "scored"


class Question(Struct, frozen=True):
    """What a judge answers in place of a score: a prompt for the model, and the score of each label."""

    prompt: str
    scale: Mapping[str, float]


def not_applicable(reason: str) -> Score:
    """There was nothing to grade, which is neither a pass nor a fail."""
    return Score(status="not_applicable", reason=reason)


def unknown(reason: str) -> Score:
    """There was something to grade, but too little evidence. Unlike `not_applicable`, it lowers coverage."""
    return Score(status="unknown", reason=reason)


def error(reason: str) -> Score:
    return Score(status="error", reason=_text(reason))


def as_score(answer: Any, name: str, pass_at: float) -> Score:
    """An evaluator's answer as a valid Score. Anything that is not a score becomes an error, never a number."""
    given = answer if isinstance(answer, Score) else Score(answer)
    reason, label = _text(given.reason), _text(given.label)
    if given.status != "scored":
        if given.status not in _STATUSES:
            return error(f"The evaluator '{name}' returned the unknown status {given.status!r}.")
        return Score(None, reason, label, None, given.status)
    value: Any = given.passed if given.score is None else given.score
    if type(value).__module__ == "numpy" and value.size == 1:
        value = value.item()
    if not isinstance(value, bool | float | Real) or not 0 <= float(value) <= 1:  # NaN fails the comparison too
        return error(
            f"The evaluator '{name}' returned {repr(value)[:100]}. "
            "It must return a bool, a number from 0 to 1, a Score, or not_applicable(reason)."
        )
    if given.passed is not None:
        passed = bool(given.passed)
    else:
        passed = value if isinstance(value, bool) else float(value) >= pass_at
    return Score(float(value), reason, label, passed)


def _text(value: object) -> str | None:
    if value is None:
        return None
    text = str(value)
    return text if text.isascii() else text.encode(errors="replace").decode()  # Parquet refuses half a surrogate pair
