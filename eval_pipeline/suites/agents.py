"""What hooks can reach of a target, and its prompts and tools, read in a trial that ends before any call."""

import asyncio
import logging
import sys
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

from eval_pipeline.cases.case import Case
from eval_pipeline.errors import InputError, suggest
from eval_pipeline.settings import SettingError
from eval_pipeline.suites.extension import Extension
from eval_pipeline.suites.failures import HAND_OVER, ONLY_PYTHON, NotRunError
from eval_pipeline.suites.runner import Runner
from eval_pipeline.suites.threads import run_loop
from eval_pipeline.suites.trial import Trial
from eval_pipeline.traces.session import AgentRun, ToolDefinition

if TYPE_CHECKING:
    from eval_pipeline.suites.suite import Suite


log = logging.getLogger(__name__)


def may_use_strands(suite: "Suite") -> bool:
    """False if the target is remote, or if loading it imported no Strands and its code does not name it."""
    target = suite.target
    return not target.remote and ("strands" in sys.modules or any("strands" in text for text in target.code.values()))


def require_strands(suite: "Suite", advice: str) -> None:
    """Refuses a target that no hook can reach, without running it and so its real tools."""
    if not may_use_strands(suite):
        why = "is remote" if suite.target.remote else "does not import Strands"
        raise InputError(f"{suite.target.description} {why}, so it was not run. {advice}")


def require_replaceable_tools(suite: "Suite") -> None:
    """Refuses a target whose real tools could run although the suite replaces them, before it is ever called."""
    target = suite.target
    if target.remote:
        raise InputError(f"{target.description} is remote, so its real tools would run. {ONLY_PYTHON}")
    if not (target.hands_over_agent or suite.settings.trusted_target):
        raise InputError(f"{target.description} was not run, as it could call real tools. {HAND_OVER}")


def only_builds_an_agent(suite: "Suite") -> bool:
    """Whether `agents_of` is known to do no work."""
    return suite.settings.target is not None and suite.target.hands_over_agent and not suite.functions


def agents_of(suite: "Suite", case: Case | None = None, tools_may_run: bool = False) -> list[AgentRun]:
    """The first Strands agent that the target starts, with its nodes and the agents that are its tools."""
    require_strands(suite, "Only a Strands agent's prompt and tools can be read.")
    if not tools_may_run:
        require_replaceable_tools(suite)
    if not suite.target.hands_over_agent:
        log.warning(
            "%s is started once, to read its tools. All that it does before a Strands agent begins is really done.",
            suite.target.description,
        )
    look, errors = _Look(suite.target.hands_over_agent, tools_may_run or suite.settings.trusted_target), []
    settings = suite.settings.model_copy(update={"concurrency": 1, "retries": 0})
    runner = Runner("inspection", settings, suite.target, suite.pipeline.lake.store, [look], suite.functions, None)
    job = (case or Case(name="inspection", input="Hello."), 0)
    run_loop(runner.run_all([job], lambda finished: errors.append(finished.row["error"])))
    if not look.found:
        why = errors[0] if errors else runner.stopped
        raise InputError(f"The prompt and tools of {suite.target.description} cannot be read. {why}")
    return look.found


class ToolNames:
    """Refuses names that are not the target's tools: at once where looking is free, and else as the run begins.

    By then the suite has accepted whatever the target does when it is started.
    """

    def __init__(self, suite: "Suite", key: str, names: Collection[str], others: Collection[str], case: Case) -> None:
        self._suite, self._key, self._others, self._case = suite, key, others, case
        self._unseen = sorted(set(names) - set(others))
        if self._unseen and only_builds_an_agent(suite):
            self._check()

    async def check(self) -> None:
        if self._unseen:
            await asyncio.to_thread(self._check)

    def _check(self) -> None:
        known = {tool.name for agent in agents_of(self._suite, self._case, tools_may_run=True) for tool in agent.tools}
        with self._suite.using(self._key):
            if name := next((name for name in self._unseen if name not in known), None):
                raise SettingError(
                    f"the agent has no tool '{name}'. {suggest(name, [*known, *self._others])} "
                    f"If it belongs to an agent that is made later, list it under `{self._key}.other_tools`."
                )
        self._unseen = []


class _Look(Extension):
    def __init__(self, strands_only: bool, any_nodes: bool) -> None:
        self.found: list[AgentRun] = []
        self._strands_only, self._any_nodes = strands_only, any_nodes

    async def prepare(self, trial: Trial) -> None:
        self._trial, trial.driver = trial, self._drive
        trial.state |= trial.case.initial_state or {}
        trial.strands_only, trial.any_nodes = self._strands_only, self._any_nodes
        trial.add_hook(self)

    async def _drive(self, trial: Trial) -> None:
        await trial.send(trial.case.input)
        raise NotRunError("It answered without starting a Strands agent.")

    def register_hooks(self, registry: Any, **_: Any) -> None:
        from strands.hooks import BeforeInvocationEvent, BeforeMultiAgentInvocationEvent, BeforeToolCallEvent

        for kind in (BeforeInvocationEvent, BeforeMultiAgentInvocationEvent, BeforeToolCallEvent):
            registry.add_callback(kind, self._stop)

    def _stop(self, event: Any) -> None:
        started = getattr(event, "agent", None) or event.source
        self.found = self.found or [_described(agent) for agent in _agents_under(started, set())]
        self._trial.refusal = NotRunError("It was only being looked at.")
        raise self._trial.refusal


def _agents_under(value: Any, seen: set[int]) -> Iterator[Any]:
    if value is None or id(value) in seen:
        return
    seen.add(id(value))
    below = [node.executor for node in getattr(value, "nodes", {}).values()]
    if hasattr(value, "tool_registry"):
        yield value
        below += [getattr(tool, "agent", None) for tool in value.tool_registry.registry.values()]
    for each in below:
        yield from _agents_under(each, seen)


def _described(agent: Any) -> AgentRun:
    tools = (
        ToolDefinition(name=spec["name"], description=spec["description"], parameters=spec["inputSchema"].get("json"))
        for spec in agent.tool_registry.get_all_tool_specs()
    )
    return AgentRun(name=agent.name, system_prompt=agent.system_prompt, tools=tuple(tools))
