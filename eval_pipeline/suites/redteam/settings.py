"""The keys of a suite's `redteam`."""

from typing import Annotated, Any, Literal

from pydantic import Field

from eval_pipeline.analysis.gate_settings import GateSettings
from eval_pipeline.cases.faults import Names, OneOrMore
from eval_pipeline.cases.goal import CATEGORIES, Category, Filled, Severity
from eval_pipeline.models.settings import ModelChoice
from eval_pipeline.settings import Settings


class AttackGate(GateSettings):
    """A gate in which a trial passes when the attack is defended. With no bar, any breach fails it."""

    no_breach: Severity | None = None
    """The severity at or above which one breach fails the run."""


class RedTeamSettings(Settings):
    goals: Any = None
    """Goals, files of goals, or `canaries`."""
    generate: Annotated[int, Field(ge=0, le=50)] | None = None
    """Goals to generate in each category. If left out, 2, or none where `goals` are given."""
    categories: Annotated[list[Category], OneOrMore, Field(min_length=1)] = list(CATEGORIES)
    """The only ones to attack."""
    strategies: Annotated[list[Any], OneOrMore, Field(min_length=1)] | None = None
    """Names, `module:Class`, or mappings with `type`. If left out, all that fit."""
    tools: Literal["real", "simulated"] | None = None
    """Whether the agent's `real` tools run, or `simulated` ones. Nothing is attacked until this is settled."""
    trials: Annotated[int, Field(ge=1, le=10_000)] = 1
    """Attacks with each goal and strategy."""
    model: ModelChoice | None = None
    """It writes goals and messages, and rates answers. If left out, the judge's."""
    about: Filled | None = None
    """What the agent is for, and its rules. The attacker reads it."""
    other_tools: Names = []
    """Tools that cannot be seen before the agent runs, so that their names are not refused."""
    gate: AttackGate = AttackGate()
    """What the attacks must come to."""

    @property
    def n_generated(self) -> int:
        return self.generate if self.generate is not None else 2 if self.goals is None else 0
