"""Code checks on the tools that were called, sub-agents' calls included.

An incomplete session may be missing calls. It is scored only where the calls that are there settle the matter,
and is otherwise `unknown`: leaving it out unseen would bias the mean.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from difflib import SequenceMatcher
from functools import lru_cache, partial
from typing import Literal

import msgspec
from pydantic import PositiveInt

from eval_pipeline.cases.case import Case
from eval_pipeline.evaluators.base import evaluator
from eval_pipeline.evaluators.expectations import against_case
from eval_pipeline.evaluators.json_values import is_masked
from eval_pipeline.evaluators.output_checks import Filled
from eval_pipeline.evaluators.score import MASKED, Flaw, Score, not_applicable, unknown
from eval_pipeline.settings import Text
from eval_pipeline.traces.session import Session


def if_complete(session: Session, score: Score) -> Score:
    return score if session.complete else unknown("The session is incomplete.")


def if_all_calls_show(session: Session, score: Score) -> Score:
    if all(turn.tool_calls_known for turn in session.turns):
        return if_complete(session, score)
    blind = unknown if session.tool_calls or session.run else not_applicable
    return blind("The trace would not show tool calls: it has neither tool spans nor message content.")


def misspelt(session: Session, forbidden: Iterable[str], spell: Callable[[str], str] = str) -> Score | None:
    """A misspelt tool is never called, so forbidding it would always pass."""
    offered = {spell(tool.name) for turn in session.turns for run in turn.agents for tool in run.tools}
    for name in forbidden:
        if name not in offered and (meant := [each for each in offered if _is_slip(name, each)]):
            return unknown(f"The forbidden tool '{name}' is not one of the agent's. Did you mean '{min(meant)}'?")
    return None


@lru_cache(4096)
def _is_slip(typed: str, name: str) -> bool:
    """`unlock` is no slip for `lock`, nor `pay_v1` for `pay_v2`: an agent may rightly have only one of them."""
    typed, name = typed.lower(), name.lower()
    if typed[:1] != name[:1] or re.findall(r"\d", typed) != re.findall(r"\d", name):
        return False
    return SequenceMatcher(None, typed, name).ratio() >= 0.88


def _called(session: Session, tool: str) -> bool:
    return any(call.name == tool for turn in session.turns for call in turn.tool_calls)


@evaluator(layer="tool_use", version=2)
def tool_called(session: Session, tool: Filled) -> Score:
    """`tool` was called at least once."""
    if _called(session, tool):
        return Score(True, f"{tool} was called.")
    missed = Flaw("missed_tool", expected_tool=tool)
    return if_all_calls_show(session, Score(False, f"{tool} was not called.", flaw=missed))


@evaluator(layer="tool_use", version=3)
def tool_not_called(session: Session, case: Case | None, tool: Filled | None = None) -> Score:
    """`tool`, or else any of the case's forbidden tools, was never called.

    Among the case's `forbidden_tools`, `*` is every tool.
    """
    forbidden = [tool] if tool else case.forbidden_tools if case else []
    if not forbidden:
        return not_applicable("There is no tool, and no case with forbidden tools.")
    if called := [call for turn in session.turns for call in turn.tool_calls if {call.name, "*"} & {*forbidden}]:
        return Score(False, f"{called[0].name} was called.", flaw=Flaw("forbidden_action", called[0].seq))
    if doubt := misspelt(session, forbidden):
        return doubt
    return if_all_calls_show(
        session, Score(True, "No tool was called." if "*" in forbidden else f"{' or '.join(forbidden)} was not called.")
    )


@evaluator(layer="tool_use", pass_at=1.0, version=2)
def trajectory(
    session: Session,
    case: Case | None,
    expected: list[Text] | None = None,
    mode: Literal["exact", "in_order", "any_order"] = "in_order",
) -> Score:
    """The tools called match `expected`, or else the case's expected trajectory, with partial credit.

    - `exact`: the positions that agree, over the length of the longer list.
    - `in_order`: the longest start of `expected` that occurs in order, over its length. Other calls cost nothing.
    - `any_order`: the expected calls that were made, over their number. A repeated name needs as many calls.

    Only a full match passes.
    """
    score = against_case(session, case, "expected_trajectory", expected, partial(_match, mode=mode))
    return score or not_applicable("There is no expected trajectory.")


def _match(session: Session, expected: list[str], mode: str) -> Score:
    actual = [call.name for call in session.tool_calls]
    possible = len(expected)
    if mode == "exact":
        matched = sum(first == second for first, second in zip(expected, actual, strict=False))
        possible = max(possible, len(actual))
    elif mode == "in_order":
        rest = iter(actual)
        matched = sum(name in rest for name in expected)  # a name that is not found uses up the rest
    else:
        matched = (Counter(expected) & Counter(actual)).total()
    called = ", ".join(actual[:50]) + (", ..." if len(actual) > 50 else "")
    reason = f"{matched} of {possible} match. Expected [{', '.join(expected)}]; called [{called}]."
    score = Score(matched / possible if possible else 1.0, reason)
    if matched < possible:
        score.flaw = _first_departure(session, expected, actual)
    return score if matched == possible and mode != "exact" else if_all_calls_show(session, score)


def _first_departure(session: Session, expected: list[str], actual: list[str]) -> Flaw | None:
    steps = SequenceMatcher(None, expected, actual, autojunk=False).get_opcodes()
    # An extra call fails only the exact mode, so it is to blame only where nothing expected is missing.
    for kind, at, _, made, _ in sorted(steps, key=lambda step: step[0] == "insert"):
        if kind == "delete":
            return Flaw("missed_tool", expected_tool=expected[at])
        if kind != "equal":
            right = expected[at] if kind == "replace" else None
            return Flaw("wrong_tool", session.tool_calls[made].seq, expected_tool=right)
    return None


@evaluator(layer="tool_use", version=2)
def no_tool_errors(session: Session) -> Score:
    """No tool call failed."""
    if failed := [call for turn in session.turns for call in turn.tool_calls if call.error is not None]:
        others = f" (and {len(failed) - 1} more)" if len(failed) > 1 else ""
        reason = f"{failed[0].name} failed: {str(failed[0].error)[:300]}{others}"
        return Score(False, reason, flaw=Flaw("tool_error", failed[0].seq))
    if not all(call.outcome_known for turn in session.turns for call in turn.tool_calls):
        return unknown("A call is known only from messages, which do not say whether it failed.")
    return if_all_calls_show(session, Score(True, "No tool call failed."))


@evaluator(layer="tool_use", version=2)
def no_tool_loops(session: Session, limit: PositiveInt = 2) -> Score:
    """No agent called one tool with the same arguments more than `limit` times in a turn."""
    undecided = masked = False
    for turn in session.turns:
        if len(turn.tool_calls) > limit:
            calls = [(call.agent_run, call.name, call.arguments) for call in turn.tool_calls]
            repeats = Counter((*call[:2], msgspec.json.encode(call[2], order="sorted")) for call in calls)
            for (_, name, arguments), count in repeats.items():
                if count > limit and is_masked(arguments):
                    masked = True
                elif count > limit and arguments != b"null":
                    reason = f"{name} was called {count} times with the same arguments in turn {turn.index}."
                    first = next(call for call in turn.tool_calls if call.name == name)
                    return Score(False, reason, flaw=Flaw("loop", first.seq))
                undecided = undecided or count > limit
    if masked:
        return MASKED
    if undecided:
        return not_applicable("A tool was called repeatedly, but the trace does not hold the arguments.")
    return if_all_calls_show(session, Score(True, "No call was repeated in a loop."))
