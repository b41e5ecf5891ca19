"""A user's own dialect: a function that is given a span, and returns what it knows of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from eval_pipeline import user_code
from eval_pipeline.errors import InputError, suggest
from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.settings import SettingError
from eval_pipeline.traces import otlp
from eval_pipeline.traces.dialects.plain import PLAIN
from eval_pipeline.traces.span import Span
from eval_pipeline.traces.step import Step, decode_object


class DialectError(InputError):
    """The user's function failed. Mapping stops, since going on without it could give wrong sessions."""


class SpanView:
    """What your own dialect is given. It has `name`, `scope`, `status`, `trace_id`, `span_id` and `parent_span_id`."""

    def __init__(self, span: Span) -> None:
        self._span = span
        self.name, self.scope, self.status = span.name, span.scope, span.status
        self.trace_id, self.span_id, self.parent_span_id = span.trace_id, span.span_id, span.parent_span_id

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return decode_object(self._span.attributes)

    @cached_property
    def resource(self) -> dict[str, Any]:
        return decode_object(self._span.resource)

    @cached_property
    def events(self) -> list[tuple[str, dict[str, Any]]]:
        """The name and the attributes of each event, in order."""
        return otlp.read_events(self._span.events)

    def event(self, name: str) -> dict[str, Any]:
        """The attributes of the first event with this name. Empty if there is none."""
        return next((fields for each, fields in self.events if each == name), {})


class _Facts(Struct, omit_defaults=True):
    kind: Literal["agent", "model", "tool"] | None = None
    session_id: str | int | None = None
    user_id: str | int | None = None
    agent: str | None = None
    agent_version: str | int | float | None = None
    system_prompt: str | None = None
    tools: list[Any] | None = None
    input: Any = None
    output: Any = None
    error: str | None = None
    tool: str | None = None
    tool_description: str | None = None
    call_id: str | None = None
    arguments: Any = None
    result: Any = None
    model: str | None = None
    input_tokens: int | None = None
    cached_input_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None


@dataclass(frozen=True)
class OwnDialects:
    """The functions that a configuration names. They are asked in order, before any built-in dialect."""

    functions: Mapping[str, Callable[[SpanView], Any]]
    version: str = ""

    def facts(self, span: Span) -> dict[str, Any] | None:
        for name, function in self.functions.items():
            try:
                answer = function(SpanView(span))
            except (Exception, SystemExit) as error:
                raise _failure(name, f"raised {user_code.describe(error)}", span) from None
            if answer is not None:
                return _checked(name, answer, span)
        return None

    def session_id(self, span: Span) -> str | None:
        return str(stated) if (stated := (self.facts(span) or {}).get("session_id")) else None

    def step(self, span: Span) -> Step | None:
        """None where the built-in dialects should read the span, as when only a session id is returned."""
        facts = self.facts(span)
        if facts is None or facts.keys() == {"session_id"}:
            return None
        others = {key: value for key, value in decode_object(span.attributes).items() if key not in _FACT_NAMES}
        return Step(span, others | facts, PLAIN, facts.get("kind"))


NO_DIALECTS = OwnDialects({})
_FACT_NAMES = frozenset(_Facts.__struct_fields__)


def load_dialects(references: Sequence[str], folder: Path) -> OwnDialects:
    """The functions named as `module:function`. Their version changes with their code."""
    from eval_pipeline.code_version import code_version

    functions = {}
    for position, reference in enumerate(references):
        try:
            if ":" not in reference:
                raise SettingError(f"'{reference}' should name a function, as in my_module:my_dialect.")
            if not callable(function := user_code.load(reference, folder)):
                raise SettingError(f"'{reference}' is not a function.")
        except SettingError as error:
            raise error.under(position) from None
        functions[reference] = function
    versions = [(reference, code_version(function)) for reference, function in functions.items()]
    return OwnDialects(functions, fingerprint(versions) if functions else "")


def _checked(name: str, answer: Any, span: Span) -> dict[str, Any]:
    if not isinstance(answer, dict):
        raise _failure(name, f"returned {type(answer).__name__}, not a dict or None", span)
    if unknown := answer.keys() - _FACT_NAMES:
        key = str(unknown.pop())
        raise _failure(name, f"returned the unknown key '{key}'", span, suggest(key, _FACT_NAMES))
    try:
        facts = msgspec.convert(msgspec.json.decode(msgspec.json.encode(answer)), _Facts, strict=False)
    except (ValueError, TypeError, RecursionError) as error:
        raise _failure(name, f"returned a wrong value ({error})", span) from None
    return {key: value for key in answer if (value := getattr(facts, key)) is not None}


def _failure(name: str, what: str, span: Span, advice: str = "Correct it, and run again.") -> DialectError:
    where = f"the span {span.name[:100]!r} ({span.span_id} of trace {span.trace_id})"
    return DialectError(f"The dialect '{name}' {what} for {where}. {advice}")
