"""The Session: what evaluators read. None means that the trace does not say; it never stands for zero or empty."""

from datetime import datetime, timedelta
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from eval_pipeline.traces.images import Image as Image
from eval_pipeline.traces.skills import Skill as Skill
from eval_pipeline.traces.skills import loaded_by, offered_in

# The attributes that make a session a trial of a run. The state is JSON text.
RUN, CASE, TRIAL, STATE = (f"eval_pipeline.{name}" for name in ("run", "case", "trial", "state"))
SIMULATION = "eval_pipeline.simulation"  # JSON text too

Amount = TypeVar("Amount", int, float)
_MILLISECOND = timedelta(milliseconds=1)


class _Model(Struct, omit_defaults=True, gc=False):
    pass


class ToolDefinition(_Model, kw_only=True):
    """A tool that an agent was offered."""

    name: str
    description: str | None = None
    parameters: Any = None
    """A JSON Schema."""


class AgentRun(_Model, kw_only=True):
    """One invocation of an agent: the one that the user addressed, or a sub-agent."""

    name: str | None = None
    span_id: str | None = None
    parent: int | None = None
    """The place in `Turn.agents` of the run that started this one."""
    system_prompt: str | None = None
    tools: tuple[ToolDefinition, ...] = ()
    input: str | None = None
    output: str | None = None
    error: str | None = None

    @property
    def skills(self) -> list[Skill]:
        """The skills listed in its system prompt, or in the description of one of its tools."""
        texts = (self.system_prompt, *(tool.description for tool in self.tools))
        return [skill for text in texts if text for skill in offered_in(text)]


class ToolCall(_Model, kw_only=True):
    """One execution of a tool."""

    name: str
    start_time: datetime
    arguments: Any = None
    """Any JSON, and usually a dictionary."""
    result: str | None = None
    """As text."""
    error: str | None = None
    """None on success."""
    outcome_known: bool = True
    """False when the trace would not show a failure."""
    duration_ms: float | None = None
    turn: int = 0
    """The `index` of its turn."""
    seq: int = 0
    """Start order in the session, from 0."""
    agent: str | None = None
    agent_run: int = 0
    """The place in `Turn.agents` of the run that made the call."""
    call_id: str | None = None
    """The id that the model gave the call."""
    span_id: str | None = None

    @property
    def skill(self) -> str | None:
        """The skill that this call loads, if any. Its instructions are the result, unless there is an error."""
        return loaded_by(self.name, self.arguments)


class ModelCall(_Model, kw_only=True):
    """One request to a model."""

    start_time: datetime
    model: str | None = None
    input_tokens: int | None = None
    """The cached ones included."""
    cached_input_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    duration_ms: float | None = None
    time_to_first_token_ms: float | None = None
    error: str | None = None
    agent: str | None = None
    span_id: str | None = None


class Turn(_Model, kw_only=True):
    """One request to the agent, and all that it did to answer."""

    trace_id: str
    start_time: datetime
    index: int = 0
    """From 0."""
    input: str | None = None
    """What the user said."""
    output: str | None = None
    """The agent's answer."""
    error: str | None = None
    """Why the turn failed, if it did."""
    images: tuple[Image, ...] = ()
    """Those sent with the input."""
    complete: bool = True
    """False when the root span is missing or has not ended, or a span was lost."""
    silent: bool = False
    """True for a last turn of a chat transcript that needs no answer, such as a farewell."""
    duration_ms: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    agents: list[AgentRun] = []
    """The agent that the user addressed, then its sub-agents in start order."""
    tool_calls: list[ToolCall] = []
    """Those of sub-agents included."""
    tool_calls_known: bool = True
    """False when the trace would not show them."""
    model_calls: list[ModelCall] = []

    @property
    def sub_agents(self) -> list[AgentRun]:
        return self.agents[1:]


class Session(_Model, kw_only=True):
    """One conversation. Here and in its parts, None always means that the trace does not say."""

    session_id: str
    start_time: datetime
    source: str = ""
    run: str | None = None
    """Like the next four, only for a trial of a suite."""
    case_name: str | None = None
    trial: int | None = None
    state: Any = None
    """The final state."""
    simulation: dict[str, Any] = {}
    """The `faults` that fired, and how a simulated `user` ended."""
    agent_version: str | None = None
    user_id: str | None = None
    metadata: dict[str, Any] = {}
    """The application's own attributes, such as service and environment."""
    turns: list[Turn] = []
    unknown_traces: int = 0
    """Those of its traces that have no span in a known dialect."""
    unreadable: bool = False
    """Its spans could not be put together, so it has no turns."""

    @property
    def agent(self) -> str | None:
        """The name of the agent that the user addressed."""
        return next((turn.agents[0].name for turn in self.turns if turn.agents and turn.agents[0].name), None)

    @property
    def system_prompt(self) -> str | None:
        prompts = (turn.agents[0].system_prompt for turn in self.turns if turn.agents)
        return next(filter(None, prompts), None)

    @property
    def tools(self) -> list[ToolDefinition]:
        """The tools offered to the agent that the user addressed."""
        return list({tool.name: tool for turn in self.turns for run in turn.agents[:1] for tool in run.tools}.values())

    @property
    def input(self) -> str | None:
        """The first thing that the user said."""
        return next((turn.input for turn in self.turns if turn.input is not None), None)

    @property
    def output(self) -> str | None:
        """The answer of the last turn. An earlier answer never stands in for one that is missing."""
        return turn.output if (turn := self.last_turn) else None

    @property
    def last_turn(self) -> Turn | None:
        """The last turn, apart from a silent one that closes a chat transcript."""
        return next((turn for turn in reversed(self.turns) if not turn.silent), None)

    @property
    def complete(self) -> bool:
        """Whether it has turns, and all are complete."""
        return bool(self.turns) and all(turn.complete for turn in self.turns)

    @property
    def tool_calls(self) -> list[ToolCall]:
        """Every call in start order, those of sub-agents included."""
        return sorted((call for turn in self.turns for call in turn.tool_calls), key=lambda call: call.seq)

    @property
    def skills(self) -> list[Skill]:
        """Those offered to any of its agents in an `<available_skills>` list, in a prompt or by a tool."""
        offered = [skill for turn in self.turns for run in turn.agents for skill in run.skills]
        listings = (call.result for call in self.tool_calls if call.name in ("list_skills", "search_skills"))
        offered += [skill for text in listings if text for skill in offered_in(text)]
        return list({skill.name: skill for skill in offered}.values())

    @property
    def skill_loads(self) -> list[ToolCall]:
        """Calls to `skills`, `load_skill`, `Skill`, `activate_skill` or `invoke_skill`, and reads of a `SKILL.md`."""
        return [call for call in self.tool_calls if call.skill]

    @property
    def model_calls(self) -> list[ModelCall]:
        return [call for turn in self.turns for call in turn.model_calls]

    @property
    def input_tokens(self) -> int | None:
        """Like the next two, None unless it is known for every model call."""
        return whole_sum([turn.input_tokens for turn in self._paid_turns])

    @property
    def output_tokens(self) -> int | None:
        return whole_sum([turn.output_tokens for turn in self._paid_turns])

    @property
    def cost_usd(self) -> float | None:
        return whole_sum([turn.cost_usd for turn in self._paid_turns])

    @property
    def _paid_turns(self) -> list[Turn]:
        return [turn for turn in self.turns if turn.model_calls or turn.input_tokens or turn.cost_usd]

    @property
    def duration_ms(self) -> float | None:
        """From the start of the first turn to the end of the last, the user's pauses included."""
        if not self.turns or self.turns[-1].duration_ms is None:
            return None
        first = self.turns[0].start_time
        return max((turn.start_time - first) / _MILLISECOND + (turn.duration_ms or 0) for turn in self.turns)


decode_session = msgspec.json.Decoder(Session).decode
encode_session = msgspec.json.Encoder().encode


def whole_sum(amounts: list[Amount | None]) -> Amount | None:
    """The sum, or None unless every amount is known: a part of the bill is not the bill."""
    return None if None in amounts or not amounts else sum(amounts)  # type: ignore[arg-type]
