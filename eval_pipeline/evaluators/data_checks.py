"""Code checks on structured data: the final state, and an answer that is JSON."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any

import msgspec
from pydantic import NonNegativeFloat

from eval_pipeline.cases.case import Case
from eval_pipeline.evaluators.base import evaluator, last_turn
from eval_pipeline.evaluators.expectations import against_case
from eval_pipeline.evaluators.json_values import as_json, difference, is_masked, parse
from eval_pipeline.evaluators.output_checks import Filled, on_output
from eval_pipeline.evaluators.score import MASKED, Score, not_applicable, unknown
from eval_pipeline.models.schema import unfenced
from eval_pipeline.settings import Text
from eval_pipeline.traces.session import Session

_MAX_PAIRS = 250_000
_NEAR = 0.7  # texts that are less alike than this are simply different


@evaluator(layer="output", version=2)
def state_equals(session: Session, case: Case | None, value: Any = None, key: Filled | None = None) -> Score:
    """The final state, or its entry `key`, is `value`, or else what the case expects."""
    expected, state = as_json(case.expected_state if value is None and case else value), session.state
    if value is None and key is not None:
        if not isinstance(expected, dict) or key not in expected:
            return not_applicable(f"There is no value, and no case that expects a state with '{key}'.")
        expected = expected[key]
    elif expected is None:
        return not_applicable("There is no value, and no case with an expected state.")
    if state is None:
        crash = last_turn(session).error
        return Score(False, f"The agent left no state: {crash}") if crash else unknown("No state was recorded.")
    if key is not None and not (isinstance(state, dict) and key in state):
        return Score(False, f"The state has no '{key}'.")
    problem = difference(state, expected, "state") if key is None else difference(state[key], expected, key)
    if not problem and is_masked(state if key is None else state[key]):
        # A trial compares each entry of its state with its case's, before either is masked.
        equal = session.simulation.get("state_as_expected")
        if value is not None or equal is None or is_masked(names := list(state) if key is None else [key]):
            return MASKED
        if unequal := [name for name in names if name not in equal]:
            problem = f"state.{unequal[0]} differs in a value that is redacted"
    return Score(not problem, f"{problem}." if problem else "The state is as expected.")


@evaluator(layer="output", pass_at=0.7, version=1)
def structured_similarity(
    session: Session,
    case: Case | None,
    value: Any = None,
    weights: dict[Text, NonNegativeFloat] = {},  # noqa: B006 - never changed
) -> Score:
    """The share of fields on which a JSON answer agrees with `value`, or else the case's expected output.

    It passes at 0.7, and the reason gives precision, recall and the wrong fields. The items of lists are paired in any
    order. Invented fields count against it, and those blank on both sides do not count. Text earns partial credit by
    its words, if 0.7 alike and the same in every number. `weights` go by path: `{total: 3, lines.note: 0}`.
    """

    def compare(output: str, expected: Any) -> Score:
        try:
            expected = parse(unfenced(expected)) if isinstance(expected, str) else as_json(expected)
        except ValueError:
            return not_applicable("The expected output is not JSON.")
        try:
            answer = parse(unfenced(output))
        except ValueError as error:
            return Score(False, f"The answer is not JSON: {error}.")
        if is_masked(output):
            return MASKED
        tally = _compare(answer, expected, "", 1.0, weights)
        precision, recall = (tally.agreed / count if count else 1.0 for count in (tally.given, tally.expected))
        f1 = 2 * precision * recall / (precision + recall) if precision + recall else 0.0
        faults = f" Differs in: {', '.join(list(dict.fromkeys(tally.faults))[:10])}." if tally.faults else ""
        reason = f"Precision {precision:.2f}, recall {recall:.2f}, F1 {f1:.2f}.{faults}"
        return Score(round(tally.similarity, 9), reason)

    def check(part: Session, expected: Any) -> Score:
        return on_output(part, lambda output: compare(output, expected))

    score = against_case(session, case, "expected_output", value, check)
    return score or not_applicable("There is no value, and no case with an expected output.")


@dataclass
class _Tally:
    """Weights of fields. One that is blank on both sides is in none, so an empty answer earns nothing."""

    agreed: float = 0.0
    given: float = 0.0
    expected: float = 0.0
    either: float = 0.0
    faults: list[str] = field(default_factory=list)

    @property
    def similarity(self) -> float:
        return self.agreed / self.either if self.either else 1.0

    @classmethod
    def of(cls, parts: list["_Tally"]) -> "_Tally":
        total = cls()
        for part in parts:
            total.agreed += part.agreed
            total.given += part.given
            total.expected += part.expected
            total.either += part.either
            total.faults += part.faults
        return total


def _compare(actual: Any, expected: Any, path: str, weight: float, weights: Mapping[str, float]) -> _Tally:
    weight *= weights.get(path, 1.0)
    actual, expected = (None if each in ("", [], {}) else each for each in (actual, expected))
    return _compare_values(actual, expected, path, weight, weights)


def _compare_values(actual: Any, expected: Any, path: str, weight: float, weights: Mapping[str, float]) -> _Tally:
    kinds = {type(each) for each in (actual, expected) if each is not None}
    if not kinds or not weight:
        return _Tally()
    if kinds == {dict}:
        actual, expected = actual or {}, expected or {}
        paths = {key: f"{path}.{key}" if path else key for key in expected | actual}
        return _Tally.of([_compare(actual.get(key), expected.get(key), paths[key], weight, weights) for key in paths])
    if kinds == {list}:
        return _compare_lists(actual or [], expected or [], path, weight, weights)
    if kinds & {dict, list}:  # of different shapes, so nothing agrees
        sides = ((actual, None), (None, expected))
        return _Tally.of([_compare_values(one, other, path, weight, weights) for one, other in sides])
    alike = _likeness(actual, expected)
    counts = (weight * (actual is not None), weight * (expected is not None))
    return _Tally(weight * alike, *counts, weight, [path or "the value"] if alike < 1 else [])


def _compare_lists(
    actual: list[Any], expected: list[Any], path: str, weight: float, weights: Mapping[str, float]
) -> _Tally:
    """Order does not count: items are paired so that the most agrees. Equal items pair off first, which is quick."""

    def pair(one: Any, other: Any) -> _Tally:
        return _compare_values(one, other, path, weight, weights)

    given, wanted = (Counter(msgspec.json.encode(item, order="sorted") for item in each) for each in (actual, expected))
    same, extra, missing = (
        [msgspec.json.decode(item) for item in sorted(each.elements())]
        for each in (given & wanted, given - wanted, wanted - given)
    )
    parts = [pair(item, item) for item in same]
    if extra and missing:
        from scipy.optimize import linear_sum_assignment

        if len(extra) * len(missing) > _MAX_PAIRS:
            raise ValueError(f"the lists at '{path}' have over {_MAX_PAIRS:,} pairs of unequal items to compare")
        likeness = [[pair(one, other).similarity for other in missing] for one in extra]
        rows, columns = linear_sum_assignment(likeness, maximize=True)
        for row, column in zip(rows, columns, strict=True):
            parts.append(pair(extra[row], missing[column]))
            extra[row] = missing[column] = None
    return _Tally.of(parts + [pair(item, None) for item in extra] + [pair(None, item) for item in missing])


def _likeness(actual: Any, expected: Any) -> float:
    if not (isinstance(actual, str) and isinstance(expected, str)):
        return float(difference(actual, expected) is None)
    first, second = actual.casefold().split(), expected.casefold().split()
    # An id, a date or an amount that is nearly right is wrong. So is a word: "active" is not most of "inactive".
    numbers = [[word for word in words if any(map(str.isdigit, word))] for words in (first, second)]
    ratio = SequenceMatcher(None, first, second).ratio() if numbers[0] == numbers[1] else 0.0
    return ratio if ratio >= _NEAR else 0.0
