"""A span seen through its dialect, and the description that a dialect gives of itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import msgspec

from eval_pipeline.traces import otlp
from eval_pipeline.traces.messages import Message, as_text
from eval_pipeline.traces.span import Span

# A step of kind "background", and all below it, is work that answers no user.
Kind = Literal["agent", "model", "tool", "background"]
# Where a fact may be, best place first: the name of an attribute, or a function of the step.
Places = Sequence["str | Callable[[Step], Any]"]

_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """Where one instrumentation keeps each fact. The mapper does the rest, in the same way for all."""

    name: str
    recognises: Callable[["Step"], bool]
    kind: Callable[["Step"], Kind | None]
    session_id: Sequence[str]  # attribute names only: they are looked up without decoding the span
    inputs: Callable[["Step"], list[Message]]
    outputs: Callable[["Step"], list[Message]]
    system_prompt: Places
    agent_name: Places
    agent_version: Places
    user_id: Places
    tool_definitions: Places
    tool_name: Places
    tool_description: Places
    tool_parameters: Places
    call_id: Places
    arguments: Places
    result: Places
    failure: Places  # signs of an error other than the span's status
    model: Places  # every name found is tried against the prices
    input_tokens: Places
    cached_input_tokens: Places
    cache_write_tokens: Places
    output_tokens: Places
    cost: Places
    time_to_first_token_ms: Places
    # True when every turn has an agent span and every tool call a tool span. Then model messages can stay
    # undecoded, and a model call with no agent above it shows that the root is missing.
    traces_everything: bool = False
    # False when an agent span's usage covers earlier turns too.
    agent_usage_is_per_turn: bool = True


class Step:
    """A span whose attributes are decoded, and whose events will be when first asked for."""

    __slots__ = ("_events", "above", "attributes", "dialect", "echoes", "kind", "missing_parent", "span")
    dialect: Dialect

    def __init__(self, span: Span) -> None:
        self.span = span
        self.attributes = _decode_object(span.attributes)
        self.kind: Kind | None = None
        self.above: Step | None = None  # the nearest ancestor that has a kind
        self.missing_parent: str | None = None  # the absent span at which the way up ends, if it does
        self.echoes: tuple[Step, ...] = ()  # other instrumentations' records of the same work
        self._events: list[tuple[str, list[otlp.KeyValue]]] | None = None

    @property
    def resource(self) -> dict[str, Any]:
        return _resource(self.span.resource)

    @property
    def duration_ms(self) -> float | None:
        start, end = self.span.start_time, self.span.end_time
        return None if end is None or end < start else (end - start) / 1e6

    @property
    def error(self) -> str | None:
        """Why the step failed, or None if it did not."""
        sign = self.find("failure")
        for step in (self, *self.echoes):
            if step.span.status == "error":
                return step.span.status_message or as_text(sign) or "error"
        return as_text(sign) if sign else None

    def events(self, *names: str) -> list[tuple[str, dict[str, Any]]]:
        """The name and attributes of each event that has one of these names, in order."""
        if self._events is None:
            try:
                self._events = otlp.read_events(self.span.events)
            except (ValueError, RecursionError):
                self._events = []
        return [(name, otlp.decoded(attributes)) for name, attributes in self._events if name in names]

    def find(self, fact: str) -> Any:
        """The first value in the places that the dialect names for a fact, here or on an echo."""
        for place in getattr(self.dialect, fact):
            value = self.attributes.get(place) if isinstance(place, str) else place(self)
            if value is not None:
                return value
        for echo in self.echoes:
            if (value := echo.find(fact)) is not None:
                return value
        return None

    def text(self, fact: str) -> str | None:
        return as_text(self.find(fact))

    def texts(self, fact: str) -> list[str]:
        """The values in all the places that the dialect names for a fact."""
        places = getattr(self.dialect, fact)
        values = (self.attributes.get(place) if isinstance(place, str) else place(self) for place in places)
        return [text for value in values if (text := as_text(value))]

    def number(self, fact: str) -> float | None:
        """A count or an amount. Some backends store numbers as text."""
        try:
            value = float(self.find(fact))
        except (TypeError, ValueError, OverflowError):
            return None
        return value if 0 <= value < 1e12 else None

    def count(self, fact: str) -> int | None:
        value = self.number(fact)
        return None if value is None else int(value)

    def inputs(self) -> list[Message]:
        return self.dialect.inputs(self) or next(filter(None, map(Step.inputs, self.echoes)), [])

    def outputs(self) -> list[Message]:
        return self.dialect.outputs(self) or next(filter(None, map(Step.outputs, self.echoes)), [])


@lru_cache(maxsize=256)
def _resource(resource: bytes) -> dict[str, Any]:
    return _decode_object(resource)
