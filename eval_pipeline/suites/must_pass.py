"""A case's `must_pass`: evaluators that score that case in any suite, and no other case."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from eval_pipeline.cases.case import Case
from eval_pipeline.errors import InputError, suggest
from eval_pipeline.evaluators.base import Evaluator, evaluator
from eval_pipeline.evaluators.catalogue import BUILT_IN, build_evaluators
from eval_pipeline.evaluators.score import Score
from eval_pipeline.evaluators.tool_checks import if_all_calls_show, if_complete, trajectory
from eval_pipeline.suites.extension import Extension
from eval_pipeline.suites.replay import NOT_RECORDED
from eval_pipeline.traces.session import Session

if TYPE_CHECKING:
    from eval_pipeline.suites.suite import Suite


@evaluator(layer="output", version=1)
def answered(session: Session) -> Score:
    """No turn ended in an error."""
    if error := next((turn.error for turn in session.turns if turn.error), None):
        return Score(False, f"The agent gave no answer: {error}")
    return if_complete(session, Score(True, "Every message was answered."))


@evaluator(layer="tool_use", version=1)
def valid_calls(session: Session) -> Score:
    """No tool call failed, unless for not being in the recording."""
    for call in session.tool_calls:
        if call.error is not None and NOT_RECORDED not in f"{call.error}{call.result}":
            return Score(False, f"{call.name} failed: {call.error[:300]}")
    return if_all_calls_show(session, Score(True, "No call that is known to fail was made."))


@evaluator(version=1)
def asked_for(session: Session, case: Case | None, check: str) -> Score:
    return Score(case is not None and check in case.must_pass, "The case does not list it under `must_pass`.")


EXPECTED_CALLS = "expected_calls"  # the case's trajectory, under a name that a configured `trajectory` does not take
_READY: dict[str, Callable[[], Evaluator]] = {
    name: kind
    for name, kind in (BUILT_IN | {kind.name: kind for kind in (answered, valid_calls)}).items()
    if all(setting.default is not setting.empty for setting in kind.settings.values())
} | {EXPECTED_CALLS: partial(trajectory, name=EXPECTED_CALLS)}
_ADDED_BY_SUITES = ("equals", "trajectory", "tool_arguments", "state_equals", "guardrail")


def runnable(configured: Iterable[str]) -> set[str]:
    """The names that `must_pass` takes, given those under the top-level `evaluators`."""
    return {*configured, *_READY}


class MustPass(Extension):
    def __init__(self, suite: "Suite") -> None:
        self._suite = suite

    def evaluators(self, cases: list[Case]) -> list[Any]:
        askers = {name: case.name for case in reversed(cases) for name in case.must_pass}
        if not askers:
            return []
        config = self._suite.config
        own = {
            each.name: each.version for each in build_evaluators(self._suite.settings.evaluators or [], config.folder)
        }
        with config.using("evaluators"):
            configured = {each.name: each for each in build_evaluators(config.evaluators or [], config.folder)}
        entries = []
        for name in sorted(askers):
            if name not in (known := runnable(configured)):
                raise InputError(
                    f"The case '{askers[name]}' must pass '{name}', which is no evaluator. {suggest(name, known)}"
                )
            given = configured.get(name) or _READY[name]()
            if name in own and (own[name] == given.version or name not in configured):
                continue  # it scores every case already
            taken = name in configured and (name in own or name in _ADDED_BY_SUITES)
            only_if = (*given.only_if, asked_for(name))
            entries.append(replace(given, name=f"{name}.production" if taken else name, only_if=only_if))
        return entries
