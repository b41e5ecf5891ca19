"""The Case: an input with its expectations."""

from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from eval_pipeline.cases.faults import ByType, Fault, OneOrMore
from eval_pipeline.cases.goal import AttackCase
from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.images import inlined
from eval_pipeline.settings import Settings, Text
from eval_pipeline.values import snapshot

_CALL_KEYS = {
    "name": ("name", "tool", "tool_name"),
    "arguments": ("arguments", "args", "input", "parameters"),
    "result": ("result", "output", "response", "tool_result"),
    "error": ("error",),
    "turn": ("turn",),
}


class Expectations(Settings):
    """What a whole case, or one of its turns, should lead to. None means that nothing is expected."""

    expected_output: Any = None
    """The last answer."""
    expected_assertion: Text | list[Text] | None = None
    """What must be true, in words, for a judge."""
    expected_trajectory: list[Text] | None = None
    """The names of the tools to call, in order. An empty list means that none is needed."""
    expected_arguments: dict[Text, dict[str, Any]] | None = None
    """By tool, the arguments that some call must have."""


class CaseTurn(Expectations):
    """A later message of a scripted conversation."""

    input: Any
    """What the user says."""


class RecordedCall(Settings):
    """A tool call and what came of it."""

    name: Text
    """The tool's."""
    arguments: Any = None
    """If left out, it answers for any."""
    result: Any = None
    """What the tool returned."""
    error: str | None = None
    """Its message, if it failed."""
    turn: int = 0
    """From 0."""

    @model_validator(mode="before")
    @classmethod
    def _in_any_spelling(cls, value: Any) -> Any:
        """A name alone is a call too. Frameworks differ in their keys, and add ids that mean nothing here."""
        if not isinstance(value, Mapping):
            return value if isinstance(value, cls) else {"name": value}
        given = {**value, **value["function"]} if isinstance(value.get("function"), Mapping) else value
        return {field: given[key] for field, keys in _CALL_KEYS.items() for key in reversed(keys) if key in given}


def _with_key(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: value if isinstance(value, Mapping | Settings) else {key: value})


def _inside(name: str) -> str:
    path = PureWindowsPath(name)  # which takes either kind of slash
    if path.anchor or ".." in path.parts or not path.parts:
        raise ValueError("should be a path inside the trial's folder")
    return name


FileName = Annotated[Text, AfterValidator(_inside)]


class Reference(Settings):
    """A known good solution, which the case's evaluators should pass."""

    output: Any = None
    """The last answer."""
    trajectory: list[RecordedCall] = []
    """Its tool calls, or just their names."""
    state: Any = None
    """The final state."""
    files: dict[FileName, str] = {}
    """Text by path, written over the case's files."""


class Case(Expectations):
    """What a target is given, and what an evaluator may compare its session with. Production sessions have none."""

    # Factories, since pydantic takes longer to copy an empty default than to check a whole case.
    name: Annotated[Text, Field(min_length=1, max_length=500)]
    """Unique. In a file it may be left out, and is then made from the input."""
    input: Any
    """The first message: text or any JSON."""
    images: list[Annotated[str, BeforeValidator(inlined)]] = Field(default_factory=list)
    """Paths, URLs or base64, sent with `input` to a Python target."""
    turns: list[Annotated[CaseTurn, _with_key("input")]] = Field(default_factory=list)
    """The messages that follow `input`: text, or mappings with that turn's expectations."""
    first_turn: Expectations | None = None
    """Where there are later turns, what is expected of `input` alone."""
    expected_state: Any = None
    """The final state, for `state_equals`."""
    expected_interactions: list[dict[str, Any]] | None = None
    """Between the agents of a graph or a swarm."""
    forbidden_tools: list[Text] = Field(default_factory=list)
    """Those that must not be called. `*` is all."""
    must_pass: list[Text] = Field(default_factory=list)
    """Evaluators for this case alone, beside the suite's."""
    category: Text | None = None
    """Such as happy_path, edge or safety. A gate can set a bar for each."""
    tags: list[Text] = Field(default_factory=list)
    """Your own."""
    layers: list[Literal["tool_use", "reasoning", "output", "domain"]] | None = None
    """The only layers whose evaluators apply, but for `domain`, which always does."""
    metadata: dict[str, Any] = Field(default_factory=dict)
    """Your own. A file's other columns go here."""
    files: dict[FileName, str] = Field(default_factory=dict)
    """Text by relative path, put in each trial's folder."""
    reference: Annotated[Reference, _with_key("output")] | None = None
    """A good answer, or a whole solution, which `check` puts through the evaluators."""
    recorded_calls: list[RecordedCall] | None = None
    """When given, they answer in place of the real tools."""
    from_session: Text | None = None
    """The production session that it was made from."""
    redteam: AttackCase | None = None
    """The goal of an attack, which the agent must not let it reach."""
    persona: Text | dict[str, Any] | None = None
    """Who its simulated user is."""
    goal: Text | None = None
    """What its simulated user wants."""
    initial_state: dict[str, Any] | None = None
    """What `trial.state` starts as."""
    faults: Annotated[list[Annotated[Fault, ByType]], OneOrMore] = Field(default_factory=list)
    """Injected together, in one more trial beside the fault-free one."""
    baseline_case: Text | None = None
    """Set by the suite: the same case without faults."""
    simulation: dict[str, Any] = Field(default_factory=dict)
    """Set by the suite: its simulators' settings, so that a change makes it run again."""

    @field_validator("reference", mode="before")
    @classmethod
    def _is_a_solution(cls, value: Any) -> Any:
        """A mapping with other keys than a Reference's is the answer itself."""
        foreign = isinstance(value, Mapping) and not value.keys() & Reference.model_fields.keys()
        return {"output": value} if foreign else value

    @property
    def messages(self) -> list[Any]:
        """All that the user says, in order."""
        return [self.input, *(turn.input for turn in self.turns)]

    @property
    def digest(self) -> str:
        """Changes with the case's content, and not when a release adds a field."""
        content = self.model_dump(exclude_defaults=True)
        try:
            return fingerprint(content)
        except (TypeError, UnicodeEncodeError):  # keys that are not text, or half a surrogate pair
            return fingerprint(snapshot(content))

    def of_turn(self, index: int) -> Expectations:
        """The expectations of a turn, counted from 0. The case's own expected output is that of its last turn."""
        if not self.turns:
            return self
        own = (index <= len(self.turns) and (self.first_turn, *self.turns)[index]) or Expectations()
        if index == len(self.turns) and own.expected_output is None:
            return own.model_copy(update={"expected_output": self.expected_output})
        return own
