"""Simulated tools: a model, or a recording of one, answers in a tool's place and keeps the trial's state."""

import asyncio
import inspect
import threading
from collections.abc import Sequence
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Self

import msgspec

from eval_pipeline.cases.case import Case
from eval_pipeline.errors import InputError
from eval_pipeline.evaluators.recording_check import call_key
from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.lake.simulation_tables import SIMULATED_CALLS
from eval_pipeline.models import ModelError, UnreadableReplyError, Usage
from eval_pipeline.retry import TransientError
from eval_pipeline.suites.agents import ToolNames, require_replaceable_tools
from eval_pipeline.suites.failures import NotRunError
from eval_pipeline.suites.replay import NOT_RECORDED, refuse_real_calls
from eval_pipeline.suites.simulation.settings import ToolSettings
from eval_pipeline.suites.simulation.simulator import Simulator, scope_of, trial_error
from eval_pipeline.suites.simulation.state import apply_changes
from eval_pipeline.suites.simulation.tool_model import SimulatedTool, return_type
from eval_pipeline.suites.simulation.tool_recording import RecordedReply, ToolRecording
from eval_pipeline.suites.trial import Trial, current_trial
from eval_pipeline.values import snapshot, to_json

if TYPE_CHECKING:
    from eval_pipeline.suites.simulation.tool_switch import Switch
    from eval_pipeline.suites.suite import Suite

KEY = "simulated_tools"
_NOT_ARGUMENTS = ("self", "cls", "agent", "tool_context")


class SimulatedToolError(RuntimeError):
    """The simulated tool failed as the real one would have."""


def simulated_tool(
    function: Any = None,
    /,
    *,
    schema: Any = None,
    state: str | None = None,
    context: str | None = None,
    read_only: bool = False,
) -> Any:
    """Makes a model answer in a function's place during a trial. The function's body never runs.

    The result fits `schema`, a type or a JSON Schema, which is by default the function's return type. The tool sees and
    changes the trial's state, or only its entry `state`. `context` tells the model more than the docstring does.
    """
    if function is None:
        return partial(simulated_tool, schema=schema, state=state, context=context, read_only=read_only)
    spec = getattr(function, "tool_spec", None)  # if it is put above Strands' @tool
    plain = inspect.unwrap(function)
    name, description = spec["name"] if spec else plain.__name__, inspect.getdoc(plain) or ""
    tool = SimulatedTool(name, description, schema or return_type(plain), state, context, read_only)
    tool.result_schema  # noqa: B018 - refuses a wrong type where it is written
    signature = inspect.signature(plain)

    def answer(*args: Any, **kwargs: Any) -> Any:
        trial = current_trial()
        if trial is None or trial.tools is None:
            raise InputError(f"'{name}' is a simulated tool, so it answers only within a trial of a suite.")
        given = signature.bind(*args, **kwargs)
        given.apply_defaults()
        arguments = {key: value for key, value in given.arguments.items() if key not in _NOT_ARGUMENTS}
        return tool.value(trial.tools.answer(tool, snapshot(arguments)))

    async def answer_async(*args: Any, **kwargs: Any) -> Any:
        return await asyncio.to_thread(answer, *args, **kwargs)

    simulated: Any = wraps(plain)(answer_async if inspect.iscoroutinefunction(plain) else answer)
    simulated.is_simulated = True
    if spec is None:
        return simulated
    from strands.tools.decorator import DecoratedFunctionTool

    return DecoratedFunctionTool(name, spec, simulated, function._metadata)


class SimulatedTools(Simulator):
    """Every suite has one, as a decorated tool needs no key. It costs nothing until a tool is called."""

    def __init__(self, suite: "Suite") -> None:
        self.settings = suite.settings.simulated_tools or ToolSettings(tools=[])
        super().__init__(suite, KEY, self.settings.model)
        self.recording: ToolRecording | None = None
        self.may_ask = self.settings.replay is None or suite.settings.unrecorded_calls == "run"
        self._names: ToolNames | None = None
        self._switches: dict[Trial, Switch] = {}

    def expand(self, cases: list[Case]) -> list[Case]:
        suite, settings = self.suite, self.settings
        if suite.settings.simulated_tools is None:
            return cases
        if settings.tools != [] or suite.target.remote:
            require_replaceable_tools(suite)
        with suite.using(KEY):
            self.recording = None if settings.replay is None else ToolRecording(suite, settings.replay)
        about = settings.model_dump(include={"tools", "real", "context"}, exclude_none=True)
        about |= {"model": self.model().name} if self.may_ask else {}
        self._names = ToolNames(suite, KEY, [*(settings.tools or ()), *settings.real], settings.other_tools, cases[0])
        return [self._with_tools(case, about) for case in cases]

    def _with_tools(self, case: Case, about: dict[str, Any]) -> Case:
        if self.recording:
            about = about | {"recording": fingerprint(list(self.recording.of_case(case).values()))}
        state = self.settings.initial_state | (case.initial_state or {})
        return case.model_copy(
            update={"initial_state": state or None, "simulation": case.simulation | {"tools": about}}
        )

    def likely_calls(self, cases: Sequence[Case]) -> list[Usage]:
        """One for each tool that a case expects, or else one a message."""
        if self.suite.settings.simulated_tools is None or self.recording or not cases:
            return []
        question = SimulatedTool("tool", "").question({}, cases[0].initial_state, [], self.settings.context)
        del question["check"]
        usage = self.model().likely_usage(**question, output_tokens=150)
        return [usage for case in cases for _ in case.expected_trajectory or case.messages]

    async def __aenter__(self) -> Self:
        if self._names:
            await self._names.check()
        return self

    async def prepare(self, trial: Trial) -> None:
        if trial.case.initial_state:
            trial.state |= snapshot(trial.case.initial_state)
        trial.tools = TrialTools(self, trial)
        if self.settings.tools != []:
            from eval_pipeline.suites.simulation.tool_switch import Switch  # Strands is slow to import

            self._switches[trial] = Switch(self.settings, trial.tools)
            trial.strands_only |= not self.suite.settings.trusted_target
            trial.add_hook(self._switches[trial])

    async def finish(self, trial: Trial, error: Exception | None) -> None:
        trial.tools = None
        if switch := self._switches.pop(trial, None):
            refuse_real_calls(trial, error, switch.is_expected)


class TrialTools:
    """The simulated calls of one trial. They take turns, as each must see what the one before did to the state."""

    def __init__(self, owner: SimulatedTools, trial: Trial) -> None:
        self._owner, self._trial = owner, trial
        self._turn = threading.Lock()
        self._unplayed = owner.recording.of_trial(trial.case, trial.number) if owner.recording else []
        self._played: dict[tuple[str, str], RecordedReply] = {}
        self._calls: list[tuple[str | None, dict[str, Any]]] = []  # each with the entry of the state that it saw

    @property
    def names(self) -> set[str]:
        return {row["name"] for _, row in self._calls}

    def answer(self, tool: SimulatedTool, arguments: Any) -> Any:
        """The result, as JSON. If the simulator fails, the trial ends as an error, whatever the agent makes of it."""
        trial = self._trial
        with self._turn:
            if trial.failure:
                raise trial.failure
            try:
                row = self._call(tool, arguments)
            except (ModelError, InputError, NotRunError) as error:
                failure = (
                    trial_error(f"simulated tool '{tool.name}'", error) if isinstance(error, ModelError) else error
                )
                trial.refusal = trial.failure = failure
                raise failure from None
        if row["error"]:
            raise SimulatedToolError(row["error"])
        return msgspec.json.decode(row["result"])

    def _call(self, tool: SimulatedTool, arguments: Any) -> dict[str, Any]:
        trial, key = self._trial, call_key(tool.name, arguments)
        state = trial.state if tool.state is None else trial.state.get(tool.state)
        recorded = self._recorded(key)
        reply = recorded or (self._asked(tool, arguments, state) if self._owner.may_ask else {"error": NOT_RECORDED})
        result, changes = (None, []) if reply["error"] else (reply["result"], reply.get("changes", []))
        try:
            apply_changes(state, changes)
        except UnreadableReplyError as misfit:
            raise NotRunError(f"The recording of '{tool.name}' does not fit this trial. {misfit}") from None
        row = {"seq": len(self._calls), "name": tool.name, "arguments": key[1], "error": reply["error"] or None}
        row |= {"result": to_json(result).decode(), "changes": to_json(changes).decode(), "replayed": bool(recorded)}
        self._calls.append((tool.state, row))
        trial.add_row(SIMULATED_CALLS, row)
        return row

    def _recorded(self, key: tuple[str, str]) -> dict[str, Any] | None:
        """A call that is made more often than it was recorded gets its last result again, and changes nothing."""
        found = next((each for each in self._unplayed if call_key(each.name, each.arguments) == key), None)
        if found:
            self._unplayed.remove(found)
            self._played[key] = found
        if (reply := self._played.get(key)) is None:
            return None
        changes = msgspec.json.decode(reply.changes) if found else []
        return {"result": msgspec.json.decode(reply.result), "error": reply.error, "changes": changes}

    def _asked(self, tool: SimulatedTool, arguments: Any, state: Any) -> Any:
        trial = self._trial
        earlier = [row for entry, row in self._calls if entry == tool.state or None in (entry, tool.state)]
        question = tool.question(arguments, state, earlier, self._owner.settings.context)
        # If the trial's time runs out meanwhile, that is not the agent's failure.
        trial.outage = TransientError(f"The trial's time ran out while '{tool.name}' was being simulated.")
        try:
            scope = f"{scope_of(trial)}/{len(self._calls)}"
            return self._owner.model(trial.run).ask_sync(**question, reuse=scope, session_id=trial.session_id).value
        finally:
            trial.outage = None
