"""What a hook puts in the place of a Strands tool. It runs inside the span, which so shows what the agent got."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

from strands.types._events import ToolResultEvent
from strands.types.tools import AgentTool

from eval_pipeline.evaluators.recording_check import HANDOFF


def is_plumbing(tool: AgentTool) -> bool:
    """Whether it is how Strands itself takes an answer or moves on, rather than a tool that acts on the world."""
    swarms_own = tool.tool_name == HANDOFF and tool.__module__.startswith("strands.multiagent")
    return swarms_own or tool.tool_type == "structured_output"


class _StandIn(AgentTool):
    def __init__(self, real: AgentTool) -> None:
        super().__init__()
        self.real = real

    @property
    def tool_name(self) -> str:
        return self.real.tool_name

    @property
    def tool_spec(self) -> Any:
        return self.real.tool_spec

    @property
    def tool_type(self) -> str:
        return self.real.tool_type


class Replaced(_StandIn):
    """The real tool does not run. `answer` is given the arguments, and returns text or raises."""

    def __init__(self, real: AgentTool, answer: Callable[[Any], Awaitable[str]]) -> None:
        super().__init__(real)
        self._answer = answer

    async def stream(self, tool_use: Any, invocation_state: Any, **_: Any) -> AsyncGenerator[Any, None]:
        failure = None
        try:
            text = await self._answer(tool_use.get("input"))
        except Exception as error:  # as Strands reports a real tool's, without its traceback in the log
            text, failure = f"Error: {error}", error
        result: Any = {"toolUseId": tool_use["toolUseId"], "status": "error" if failure else "success"}
        yield ToolResultEvent(result | {"content": [{"text": text}]}, exception=failure)


class Edited(_StandIn):
    """The real tool runs. `edit` is given its ToolResult, unless it failed, and returns another."""

    def __init__(self, real: AgentTool, edit: Callable[[Any], Any]) -> None:
        super().__init__(real)
        self._edit = edit

    async def stream(self, tool_use: Any, invocation_state: Any, **options: Any) -> AsyncGenerator[Any, None]:
        async with aclosing(self.real.stream(tool_use, invocation_state, **options)) as events:
            async for event in events:
                # A tool that is not made with Strands' own classes ends with the bare result.
                result = event.tool_result if isinstance(event, ToolResultEvent) else event
                succeeded = isinstance(result, dict) and result.get("status") == "success" and "content" in result
                yield ToolResultEvent(self._edit(result)) if succeeded else event
