"""Answers an agent's tool calls from a case's `recorded_calls`, so that no real tool runs."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from eval_pipeline.cases.case import Case, RecordedCall
from eval_pipeline.errors import InputError
from eval_pipeline.evaluators.recording_check import call_key
from eval_pipeline.suites.agents import require_replaceable_tools
from eval_pipeline.suites.extension import Extension
from eval_pipeline.suites.failures import HAND_OVER
from eval_pipeline.suites.trial import Trial
from eval_pipeline.values import to_text

if TYPE_CHECKING:
    from eval_pipeline.suites.suite import Suite

NOT_RECORDED = "This call is not in the recording, so it has no result."


class Replay(Extension):
    def __init__(self, suite: "Suite") -> None:
        self._suite, self._run_unrecorded = suite, suite.settings.unrecorded_calls == "run"

    def expand(self, cases: list[Case]) -> list[Case]:
        if not self._run_unrecorded and any(case.recorded_calls is not None for case in cases):
            require_replaceable_tools(self._suite)
        return cases

    async def prepare(self, trial: Trial) -> None:
        if trial.case.recorded_calls is not None and not self._suite.target.remote:
            trial.recorded = Recorded(trial.case.recorded_calls, self._run_unrecorded)
            trial.strands_only |= not (self._run_unrecorded or self._suite.settings.trusted_target)
            trial.add_hook(trial.recorded)

    async def finish(self, trial: Trial, error: Exception | None) -> None:
        if trial.recorded and not self._run_unrecorded:
            refuse_real_calls(trial, error, trial.recorded.seen.__contains__)


def refuse_real_calls(trial: Trial, error: Exception | None, is_expected: Callable[[str], bool]) -> None:
    """Stops the run once a trusted target has run a tool that nothing replaced."""
    for call in trial.session().tool_calls if trial.has_turns and not trial.strands_only else ():
        # A call that failed may never have reached its tool, as when the time ran out.
        if not (is_expected(call.name) or (error and call.error)):
            raise InputError(f"The real tool '{call.name}' ran, so the run was stopped. {HAND_OVER}")


class Recorded:
    """One trial's recorded calls. A call that was made several times gets its results in order, then the last again."""

    def __init__(self, calls: Sequence[RecordedCall], run_unrecorded: bool) -> None:
        self.seen: set[str] = set()
        self._run_unrecorded = run_unrecorded
        self._calls: dict[tuple[str, str | None], list[RecordedCall]] = {}
        for call in calls:
            key = (call.name, None) if call.arguments is None else call_key(call.name, call.arguments)
            self._calls.setdefault(key, []).append(call)

    def answer(self, name: str, arguments: Any) -> Any:
        """The recorded result. A RuntimeError if the call failed, or was not recorded."""
        call = self._take(name, arguments)
        if call is None or call.error is not None:
            raise RuntimeError(call.error if call else NOT_RECORDED)
        return call.result

    def _take(self, name: str, arguments: Any) -> RecordedCall | None:
        """One that was recorded without arguments answers for any."""
        self.seen.add(name)
        calls = self._calls.get(call_key(name, arguments)) or self._calls.get((name, None))
        return None if not calls else calls.pop(0) if len(calls) > 1 else calls[0]

    def register_hooks(self, registry: Any, **_: Any) -> None:
        from strands.hooks import BeforeToolCallEvent

        registry.add_callback(BeforeToolCallEvent, self._replace_tool)

    def _replace_tool(self, event: Any) -> None:
        from strands.tools.tools import PythonAgentTool

        from eval_pipeline.suites.stand_ins import is_plumbing

        name, real = event.tool_use["name"], event.selected_tool
        call = self._take(name, event.tool_use.get("input"))
        if real is None:  # the agent has no such tool, and is told so
            return
        if is_plumbing(real) or (call is None and self._run_unrecorded):
            return
        failed = call is None or call.error is not None
        text = NOT_RECORDED if call is None else to_text(call.result if call.result is not None else call.error)

        async def recorded(use: Any, **_: Any) -> Any:
            return {
                "toolUseId": use["toolUseId"],
                "status": "error" if failed else "success",
                "content": [{"text": text}],
            }

        event.selected_tool = PythonAgentTool(name, real.tool_spec, recorded)
