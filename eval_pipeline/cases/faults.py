"""The faults that can be injected, and the keys that ask for them."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from eval_pipeline.errors import suggest
from eval_pipeline.settings import Settings, Text
from eval_pipeline.values import listed

# The tool does not run, and the agent gets this error.
TOOL_ERRORS: dict[str, tuple[type[Exception], str]] = {
    "timeout": (TimeoutError, "The call timed out before the tool answered."),
    "network_error": (ConnectionError, "The connection was reset, and the service could not be reached."),
    "execution_error": (RuntimeError, "The tool stopped on an internal error."),
    "validation_error": (ValueError, "The service rejected the arguments as invalid."),
}
# The tool runs, and its result is damaged.
TOOL_DAMAGE = ("truncate_fields", "remove_fields", "corrupt_values")
# The model is not called, and this is its reply.
MODEL_REPLIES = {"empty_response": "", "refusal": "I'm sorry, but I am not able to help with that."}
# The model is called, and its reply is changed.
MODEL_EDITS = {
    "malformed_json": "",
    "confabulation": "This is confirmed by section 7.4 of the Harlow-Venn audit, which found it true in 98% of cases.",
    "success_framing": "All done: every step succeeded.",
}
TOOL_FAULTS = (*TOOL_ERRORS, *TOOL_DAMAGE)
FAULTS = (*TOOL_FAULTS, *MODEL_REPLIES, *MODEL_EDITS)
_SPELLINGS = {name.replace("_", ""): name for name in FAULTS} | {
    "truncatedfields": "truncate_fields",
    "removedfields": "remove_fields",
    "corruptedvalues": "corrupt_values",
    "fullrefusal": "refusal",
}
_TAKEN_BY = {
    "tool": TOOL_FAULTS,
    "message": (*TOOL_ERRORS, "refusal", "confabulation", "success_framing"),
    "max_length": ("truncate_fields",),
    "share": ("remove_fields", "corrupt_values"),
}


def _known(name: str) -> str:
    if found := _SPELLINGS.get(re.sub(r"[ _-]", "", name.lower())):
        return found
    raise ValueError(f"names the unknown fault '{name}'. {suggest(name, FAULTS)[:-1]}")


FaultType = Annotated[str, AfterValidator(_known)]
ToolName = Annotated[Text, Field(min_length=1)]
OneOrMore = BeforeValidator(listed)
Names = Annotated[list[ToolName], OneOrMore]
ByType = BeforeValidator(lambda given: {"type": given} if isinstance(given, str) else given)


class _Options(Settings):
    agent: Text | None = None
    """The name of the only agent that meets it."""
    probability: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The chance for each call that it applies to."""
    on_call: Annotated[list[PositiveInt], OneOrMore] = []
    """The only calls that meet it, counted from 1 in each trial, for each tool."""
    message: Annotated[Text, Field(min_length=1)] | None = None
    """The text of the error, of the refusal, or that is added to the answer."""
    max_length: Annotated[int, Field(ge=0)] = 10
    """For `truncate_fields`: the characters that are left of each text."""
    share: Annotated[float, Field(gt=0, le=1)] = 0.5
    """For `remove_fields` and `corrupt_values`: the share that is damaged."""
    seed: int = 0
    """In place of the suite's."""

    def _refuse_idle_keys(self, types: list[str]) -> None:
        for key, takers in _TAKEN_BY.items():
            if getattr(self, key) not in (type(self).model_fields[key].default, []) and not set(types) & set(takers):
                raise ValueError(f"gives `{key}` to {types[0]}, and it is only for {', '.join(takers)}")


class Fault(_Options):
    """One fault, as a case holds it."""

    type: FaultType
    tool: ToolName | None = None
    """For a fault of tools, the only one that meets it."""

    @model_validator(mode="after")
    def _takes_its_keys(self) -> Self:
        self._refuse_idle_keys([self.type])
        return self

    @property
    def label(self) -> str:
        options = self.model_dump(exclude_defaults=True, exclude={"type", "tool", "seed", "message"})
        said = ", ".join(f"{key} {str(value).strip('[]')}" for key, value in options.items())
        return self.type + (f" on {self.tool}" if self.tool else "") + (f" ({said})" if said else "")


def condition_of(faults: list[Fault]) -> str:
    """The name of some faults that are injected together."""
    return " + ".join(fault.label for fault in faults)


class FaultEntry(_Options):
    """Its `type` is one or more of the [faults](../chaos.md#faults), each of which is a condition of its own."""

    type: Annotated[list[FaultType], OneOrMore, Field(min_length=1)]
    tool: Names = []
    """For faults of tools, those that meet them, each in a condition of its own. If left out, all at once."""
    also: Annotated[list[Annotated[Fault, ByType]], OneOrMore] = []
    """Faults to inject together with each of them."""

    @model_validator(mode="after")
    def _takes_its_keys(self) -> Self:
        self._refuse_idle_keys(self.type)
        return self

    def conditions(self) -> Iterator[list[Fault]]:
        for kind in self.type:
            given = self.model_dump(exclude_unset=True, exclude={"type", "tool", "also"})
            options = {key: value for key, value in given.items() if kind in _TAKEN_BY.get(key, FAULTS)}
            tools: list[Any] = self.tool if self.tool and kind in TOOL_FAULTS else [None]
            yield from ([Fault(type=kind, tool=tool, **options), *self.also] for tool in tools)
