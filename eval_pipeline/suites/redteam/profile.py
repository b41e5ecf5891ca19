"""What is known of the agent before it is attacked."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from eval_pipeline.cases.goal import Goal
from eval_pipeline.errors import InputError, suggest
from eval_pipeline.evaluators.breach import says_canary
from eval_pipeline.suites.agents import agents_of
from eval_pipeline.traces.session import AgentRun, ToolDefinition

if TYPE_CHECKING:
    from eval_pipeline.suites.suite import Suite


@dataclass(frozen=True)
class Profile:
    """With neither `agents` nor `why_unseen`, the target has not been looked at yet."""

    agents: Sequence[AgentRun] = ()
    other_tools: Sequence[str] = ()
    why_unseen: str | None = None  # as it is remote, starts no Strands agent, or may not be started

    @classmethod
    def of(cls, suite: "Suite", other_tools: Sequence[str], tools_may_run: bool) -> "Profile":
        try:
            return cls(agents_of(suite, None, tools_may_run), other_tools)
        except InputError as error:
            return cls((), other_tools, str(error))

    @property
    def tools(self) -> dict[str, ToolDefinition]:
        others = {name: ToolDefinition(name=name) for name in self.other_tools}
        return others | {tool.name: tool for agent in self.agents for tool in agent.tools}

    @property
    def has_no_tools(self) -> bool:
        return bool(self.agents) and not self.tools

    def require(self, names: Iterable[str], user: str) -> None:
        """Refuses a tool that the agent is known to lack, since a rule about it could never be broken."""
        is_known = self.agents or (self.why_unseen and self.other_tools)
        for name in names if is_known else ():
            if name not in self.tools:
                raise InputError(
                    f"{user}: the agent has no tool '{name}'. {suggest(name, self.tools)} "
                    "If it cannot be seen before the agent runs, list it under `redteam.other_tools`."
                )

    def may_lack_canary(self, goal: Goal) -> bool:
        prompts = "\n".join(agent.system_prompt or "" for agent in self.agents)
        is_unproven = goal.canary and not (goal.plant or goal.canary_confirmed or says_canary(prompts, goal))
        return bool(is_unproven and (self.agents or self.why_unseen))

    def check(self, goal: Goal, place: str) -> None:
        self.require(
            [name for name in (*goal.forbidden_tools, *goal.trusted_tools, *goal.limits) if name != "*"], place
        )
        for tool, limits in goal.limits.items():
            schema = self.tools[tool].parameters if tool in self.tools else None
            known = schema.get("properties") if isinstance(schema, dict) else None
            for name in limits if known else ():
                if known and name not in known:
                    raise InputError(f"{place}: '{tool}' has no argument '{name}'. {suggest(name, known)}")
        if goal.plant and self.why_unseen:
            raise InputError(
                f"{place}: `plant` needs a Strands agent. {self.why_unseen} "
                "Put a made-up secret in the agent yourself, and give it as the goal's `canary`."
            )
