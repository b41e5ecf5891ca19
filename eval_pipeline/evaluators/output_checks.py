"""Code checks on a session's final answer."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from eval_pipeline.cases.case import Case
from eval_pipeline.evaluators.base import Check, evaluator, last_turn
from eval_pipeline.evaluators.expectations import against_case
from eval_pipeline.evaluators.json_values import (
    HOLE,
    as_json,
    could_be,
    difference,
    is_masked,
    may_hide,
    parse,
    without_masks,
)
from eval_pipeline.evaluators.score import MASKED, Score, not_applicable, unknown
from eval_pipeline.settings import SettingError, Text
from eval_pipeline.traces.session import Session

Filled = Annotated[Text, Field(min_length=1)]


def on_output(session: Session, check: Callable[[str], Score]) -> Score:
    """An agent that crashed has failed. An answer that the trace does not hold cannot be graded."""
    last = last_turn(session)
    if last.output is not None:
        return check(last.output)
    if last.error:
        return Score(False, f"The agent gave no answer: {last.error}")
    return not_applicable("The trace holds no answer.") if last.complete else unknown("The last turn is incomplete.")


def _folded(text: str, case_sensitive: bool) -> str:
    return text if case_sensitive else text.lower()


@evaluator(layer="output", version=2)
def equals(session: Session, case: Case | None, value: Any = None, case_sensitive: bool = True) -> Score:
    """The answer is `value`, or else the case's expected output. A value that is not text is compared as JSON."""

    def compare(output: str, expected: Any) -> Score:
        if isinstance(expected, str):
            same = _folded(output, case_sensitive) == _folded(expected, case_sensitive)
            same = same or could_be(output, expected, 0 if case_sensitive else re.IGNORECASE)
        else:
            try:
                same = difference(parse(output), expected) is None
            except ValueError:
                same = could_be(output, expected)
        if same and is_masked(output):
            return MASKED
        return Score(same, f"The answer {'equals' if same else 'differs from'} {repr(expected)[:200]}.")

    def check(part: Session, expected: Any) -> Score:
        return on_output(part, lambda output: compare(output, as_json(expected)))

    score = against_case(session, case, "expected_output", value, check)
    return score or not_applicable("There is no value, and no case with an expected output.")


@evaluator(layer="output", version=1)
def contains(value: Filled, case_sensitive: bool = True) -> Check:
    """The answer contains `value`."""
    wanted = _folded(value, case_sensitive)
    yes, no = Score(True, f"The answer contains {value!r}."), Score(False, f"The answer does not contain {value!r}.")

    def check(output: str) -> Score:
        if wanted in _folded(without_masks(output), case_sensitive):
            return yes
        return MASKED if may_hide(output, value) else no

    return lambda session: on_output(session, check)


@evaluator(layer="output", version=1)
def starts_with(value: Filled, case_sensitive: bool = True) -> Check:
    """The answer starts with `value`."""

    def check(output: str) -> Score:
        clear, hole, _ = _folded(without_masks(output), case_sensitive).partition(HOLE)
        wanted = _folded(value, case_sensitive)
        if not (found := clear.startswith(wanted)) and hole and wanted.startswith(clear):
            return MASKED
        return Score(found, f"The answer {'starts' if found else 'does not start'} with {value!r}.")

    return lambda session: on_output(session, check)


@evaluator(layer="output", version=1)
def regex(pattern: Filled, case_sensitive: bool = True) -> Check:
    """The regular expression `pattern` matches somewhere in the answer."""
    try:
        compiled = re.compile(pattern, 0 if case_sensitive else re.IGNORECASE)
    except re.error as error:
        raise SettingError(f"'pattern' is not a regular expression: {error}.", "pattern") from None

    def check(output: str) -> Score:
        match = compiled.search(without_masks(output))
        # A match counts only if it neither takes in a mask nor looks around itself.
        if may_hide(output, pattern) and (not match or HOLE in match[0] or re.search(r"\(\?<?[=!]", pattern)):
            return MASKED
        return Score(bool(match), f"The answer has {match[0][:200]!r}." if match else f"Nothing matches {pattern}.")

    return lambda session: on_output(session, check)


@evaluator(layer="output", version=1)
def json_schema(schema: dict[str, Any] | Path) -> Check:
    """The answer is JSON that fits `schema`, which is given in place or as the path of a JSON file.

    A remote `$ref` is never fetched.
    """
    import jsonschema
    from referencing import Registry

    try:
        document = json.loads(schema.read_bytes()) if isinstance(schema, Path) else schema
        kind = jsonschema.validators.validator_for(document, default=jsonschema.Draft202012Validator)
        kind.check_schema(document)
    except (ValueError, TypeError, jsonschema.SchemaError) as error:
        raise SettingError(f"'schema' is not a JSON Schema: {str(error).splitlines()[0]}.", "schema") from None
    validator = kind(document, registry=Registry())  # with an empty registry, a `$ref` is never fetched

    def check(output: str) -> Score:
        try:
            answer = parse(output)
        except ValueError as error:
            return Score(False, f"The answer is not JSON: {error}.")
        problems = list(validator.iter_errors(answer))
        certain = [each for each in problems if each.validator == "required" or not is_masked(each.instance)]
        if problems and not certain:
            return MASKED
        problem = jsonschema.exceptions.best_match(certain)
        return (
            Score(False, f"{problem.json_path}: {problem.message[:300]}")
            if problem
            else Score(True, "The answer fits.")
        )

    return lambda session: on_output(session, check)
