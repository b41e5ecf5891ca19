"""The code check on the arguments of tool calls."""

import operator
import re
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Any, Literal

from eval_pipeline.cases.case import Case
from eval_pipeline.evaluators.base import evaluator
from eval_pipeline.evaluators.expectations import against_case
from eval_pipeline.evaluators.json_values import as_json, is_masked, shown
from eval_pipeline.evaluators.score import Flaw, Score, not_applicable, unknown
from eval_pipeline.evaluators.tool_checks import if_all_calls_show
from eval_pipeline.settings import Text
from eval_pipeline.traces.session import Session

_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,3})?"
_BOUND = rf"\s*(<=|>=|!=|<|>)\s*({_NUMBER})\s*"
_OPERATORS = {"<=": operator.le, ">=": operator.ge, "!=": operator.ne, "<": operator.lt, ">": operator.gt}


@evaluator(layer="tool_use", pass_at=1.0, version=2)
def tool_arguments(
    session: Session,
    case: Case | None,
    expected: dict[Text, dict[Text, Any]] | None = None,
    calls: Literal["any", "every"] = "any",
    case_sensitive: bool = False,
) -> Score:
    """Tools got the `expected` arguments, or else the case's: values, globs, or bounds such as "<=100".

    An example is `{issue_refund: {order: "ORD-*", usd: ">0, <=100"}}`. The score is the share of arguments that fit,
    and only all of them pass. With `calls: any`, one call must have all the values. With `every`, all the tool's calls
    must, and a session with none is `not_applicable`: use that for a limit.
    """

    def faults(arguments: Any, wanted: dict[str, Any]) -> list[str]:
        given = arguments if isinstance(arguments, dict) else {}
        return [
            f"{name} {'is ' + shown(given[name]) if name in given else 'is missing'}, expected {shown(value)}"
            for name, value in wanted.items()
            if not fits(given.get(name), value, case_sensitive)
        ]

    def check(part: Session, by_tool: dict[str, dict[str, Any]]) -> Score:
        possible, missed, problems, unrecorded, blamed = 0, 0, [], False, None
        for tool, wanted in as_json(by_tool).items():
            made = [_readable(call.arguments, wanted) for call in part.tool_calls if call.name == tool]
            if not made and calls == "every":
                continue
            possible += len(wanted) or 1
            # One call must have all the values: two calls that are each half right do not make a right one.
            found = [faults(arguments, wanted) for arguments in made if arguments is not None or not wanted]
            chosen = (min if calls == "any" else max)(found, key=len, default=[])
            if wanted and None in made and not (found and bool(chosen) == (calls == "every")):
                unrecorded = True
            missed += len(chosen) if made else len(wanted) or 1
            problems += [f"{tool}: {fault}" for fault in chosen] if made else [f"{tool} was not called"]
            if problems and blamed is None:
                seq = next((call.seq for call in part.tool_calls if call.name == tool), None)
                blamed = Flaw("bad_arguments", seq) if made else Flaw("missed_tool", expected_tool=tool)
        if unrecorded:
            return unknown("The arguments of a call are not in the trace, or are redacted.")
        if not possible and by_tool:
            return if_all_calls_show(part, not_applicable("None of these tools was called."))
        reason = "; ".join(problems[:10]) + "." if problems else "The arguments are as expected."
        score = Score(1 - missed / possible if possible else 1.0, reason, flaw=blamed)
        settled = bool(missed) == (calls == "every")  # whatever calls the trace may be missing
        return score if settled else if_all_calls_show(part, score)

    score = against_case(session, case, "expected_arguments", expected, check)
    return score or not_applicable("There are no expected arguments.")


def _readable(arguments: Any, wanted: dict[str, Any]) -> Any:
    hidden = isinstance(arguments, dict) and any(is_masked(arguments.get(key)) for key in wanted if wanted[key] != "*")
    return None if hidden else arguments


def fits(actual: Any, wanted: Any, case_sensitive: bool) -> bool:
    if isinstance(wanted, dict):
        return isinstance(actual, dict) and all(fits(actual.get(key), wanted[key], case_sensitive) for key in wanted)
    if isinstance(wanted, list):
        same_length = isinstance(actual, list) and len(actual) == len(wanted)
        return same_length and all(fits(*pair, case_sensitive) for pair in zip(actual, wanted, strict=True))
    if wanted is None or actual is None or isinstance(wanted, bool):
        return actual is wanted
    number = _number(actual)
    if not isinstance(wanted, str):
        return number is not None and number == _number(wanted)
    bounds = [re.fullmatch(_BOUND, part) for part in wanted.split(",")]
    if number is not None and all(bounds):
        return all(_OPERATORS[bound[1]](number, Decimal(bound[2])) for bound in bounds if bound)
    text = actual if isinstance(actual, str) else shown(actual)
    if not case_sensitive:
        text, wanted = text.casefold(), wanted.casefold()
    return fnmatchcase(text, wanted.replace("[", "[[]"))  # only * and ? are special


def _number(value: Any) -> Decimal | None:
    """Models often send a number as text."""
    text = str(value).strip() if type(value) in (int, float, str) else ""
    return Decimal(text) if re.fullmatch(_NUMBER, text) else None
