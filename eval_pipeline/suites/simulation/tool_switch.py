"""The hook that simulates a Strands agent's own tools from their schemas, with no change to the agent."""

import asyncio
from functools import partial
from typing import TYPE_CHECKING, Any

from strands.hooks import BeforeToolCallEvent

from eval_pipeline.errors import InputError
from eval_pipeline.suites.simulation.settings import ToolSettings
from eval_pipeline.suites.simulation.tool_model import SimulatedTool, return_type
from eval_pipeline.suites.stand_ins import Replaced, is_plumbing
from eval_pipeline.suites.targets.strands import beyond_hooks
from eval_pipeline.values import snapshot, to_json, to_text

if TYPE_CHECKING:
    from eval_pipeline.suites.simulation.tools import TrialTools

_FIRST = -10  # before the hook for a case's recorded calls, which so have the last word


class Switch:
    def __init__(self, settings: ToolSettings, tools: "TrialTools") -> None:
        self._settings, self._tools = settings, tools
        self._seen: set[str] = set()

    def register_hooks(self, registry: Any, **_: Any) -> None:
        registry.add_callback(BeforeToolCallEvent, self._replace, order=_FIRST)

    def is_expected(self, name: str) -> bool:
        """Whether a call of this tool was simulated, or was meant to be real."""
        return name in self._seen or name in self._tools.names or not self._is_wanted(name)

    def _is_wanted(self, name: str) -> bool:
        return name not in self._settings.real and (self._settings.tools is None or name in self._settings.tools)

    def _replace(self, event: Any) -> None:
        real, name = event.selected_tool, event.tool_use["name"]
        self._seen.add(name)
        if real is None or is_plumbing(real) or not self._is_wanted(name) or getattr(real, "is_simulated", False):
            return
        # An agent that serves as a tool runs, and its own tools are simulated in their turn.
        if real.tool_type != "agent" or self._settings.tools or beyond_hooks(getattr(real, "agent", None)):
            event.selected_tool = Replaced(real, partial(self._answer, real))

    async def _answer(self, real: Any, arguments: Any) -> str:
        _check_arguments(real, arguments)
        result = await asyncio.to_thread(self._tools.answer, _from_schema(real), snapshot(arguments))
        return result if isinstance(result, str) else to_json(result).decode()


def _from_schema(real: Any) -> SimulatedTool:
    spec = real.tool_spec
    description = f"{spec['description']}\nIts parameters: {to_text(spec['inputSchema'].get('json'))}"
    declared = spec.get("outputSchema")
    returns = declared.get("json", declared) if declared else return_type(getattr(real, "__wrapped__", None))
    tool = SimulatedTool(real.tool_name, description, returns)
    try:
        is_envelope = "toolUseId" in tool.result_schema.get("properties", ())
    except InputError:  # a type that Strands would turn into text
        is_envelope = True
    return SimulatedTool(real.tool_name, description) if is_envelope else tool


def _check_arguments(real: Any, arguments: Any) -> None:
    """The real tool would refuse wrong ones, and no model should make good the agent's mistake."""
    if metadata := getattr(real, "_metadata", None):
        metadata.validate_input(arguments)
        return
    from jsonschema import Draft202012Validator
    from referencing import Registry

    validator = Draft202012Validator(real.tool_spec["inputSchema"].get("json", {}), registry=Registry())
    if problem := next(validator.iter_errors(arguments), None):
        raise ValueError(f"The arguments are invalid: {problem.message}")
