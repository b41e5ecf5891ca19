"""A suite's keys `chaos`, `simulated_user`, `simulated_tools` and `generate`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue

from eval_pipeline.cases.faults import ByType, FaultEntry, Names, OneOrMore
from eval_pipeline.models.settings import ModelChoice
from eval_pipeline.settings import Settings, Text

Words = Annotated[Text, Field(min_length=1, max_length=100_000)]
Persona = Words | dict[str, JsonValue]
MAX_GENERATED = 5000


class ChaosSettings(Settings):
    faults: Annotated[list[Annotated[FaultEntry, ByType]], OneOrMore] = []
    """Each is a fault's name, or a mapping with `type`."""
    seed: int = 0
    """With a case and a trial's number, it decides which calls meet a fault."""
    other_tools: Names = []
    """Tools that cannot be seen before the agent runs, so that their names are not refused."""


class UserSettings(Settings):
    persona: Persona | None = None
    """Who the user is, unless the case says. If left out, it is derived from the case's messages."""
    goal: Words | None = None
    """What the user wants. Likewise."""
    max_turns: Annotated[int, Field(ge=1, le=200)] = 10
    """The most messages to the agent."""
    model: ModelChoice | None = None
    """If left out, the judge's."""


class ToolSettings(Settings):
    tools: Annotated[Names | None, BeforeValidator(lambda given: None if given == "all" else given)] = None
    """Those to simulate. If left out, all. `[]` leaves only those with `@simulated_tool`."""
    real: Names = []
    """Tools that still run."""
    other_tools: Names = []
    """Tools that cannot be seen before the agent runs, so that their names are not refused."""
    context: Words | None = None
    """What the model should know of the tools' world."""
    initial_state: dict[Text, JsonValue] = {}
    """What `trial.state` starts as, under a case's own."""
    replay: Text | None = None
    """A run, or a JSON file of its `simulated_calls`, which answer again with no model."""
    model: ModelChoice | None = None
    """If left out, the judge's."""


class GenerateSettings(Settings):
    file: Text | None = None
    """YAML, JSON or JSON Lines. If left out, `SUITE.generated.yaml`."""
    count: Annotated[int, Field(ge=1, le=MAX_GENERATED)] = 20
    """The cases to write."""
    description: Words | None = None
    """What the agent is for."""
    topics: Annotated[list[Words], OneOrMore] = []
    """The cases are shared evenly among them. If left out, the model plans them."""
    agent: bool | None = None
    """Whether to read the target's prompt and tools. If left out, only where that runs nothing else."""
    like: Any = None
    """A file or a suite, whose cases are followed and not repeated. If left out, the suite's own."""
    sessions: Annotated[int, Field(ge=0, le=1000)] = 0
    """Production sessions to follow. They also give a prompt and tools."""
    first: Annotated[Any, Field(alias="from")] = None
    """The first day of those sessions. If left out, they span a week."""
    last: Annotated[Any, Field(alias="to")] = None
    """Their last day. If left out, yesterday."""
    source: Text | None = None
    """Their only source."""
    negative_share: Annotated[float, Field(ge=0, le=1)] = 0.25
    """The share of cases in which the agent should decline, or ask first."""
    turns: Annotated[int, Field(ge=1, le=20)] = 1
    """The most messages in a case."""
    expect: Annotated[list[Literal["output", "trajectory"]], OneOrMore] = []
    """Also draft the `output` or the `trajectory`. They are guesses, which an exact check takes literally."""
    max_similarity: Annotated[float, Field(gt=0, le=1)] = 0.8
    """A case is dropped if it shares this much of its letter triples with another."""
    seed: int = 0
    """Another gives other cases from the same inputs."""
    model: ModelChoice | None = None
    """If left out, the judge's."""


_SWITCH = BeforeValidator(lambda given: {} if given is True else None if given is False else given)
Chaos = Annotated[
    ChaosSettings, BeforeValidator(lambda given: {"faults": given} if isinstance(given, list | str) else given)
]
SimulatedUserKey = Annotated[UserSettings | None, _SWITCH]
SimulatedToolsKey = Annotated[ToolSettings | None, _SWITCH]
