"""A Strands model that follows a script. No language model is called, and its token counts are estimates."""

import json
from collections.abc import AsyncIterator, Callable
from typing import Any, NamedTuple

from strands.models import Model
from strands.types.content import Messages
from strands.types.streaming import StreamEvent


class Use(NamedTuple):
    """A request to run a tool."""

    tool: str
    arguments: dict[str, Any]


Script = Callable[[Messages], str | list[Use]]


class ScriptedModel(Model):
    """Answers each call with what `script` returns for the conversation so far: text, or tools to run."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self.config: dict[str, Any] = {"model_id": "scripted", "context_window_limit": 200_000}
        self._uses = 0

    def get_config(self) -> dict[str, Any]:
        return self.config

    def update_config(self, **model_config: Any) -> None:
        self.config |= model_config

    def structured_output(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("a scripted model gives no structured output")

    async def stream(self, messages: Messages, *args: Any, **kwargs: Any) -> AsyncIterator[StreamEvent]:
        reply = self._script(messages)
        yield {"messageStart": {"role": "assistant"}}
        if isinstance(reply, str):
            yield {"contentBlockDelta": {"delta": {"text": reply}}}
            yield {"contentBlockStop": {}}
        else:
            for use in reply:
                self._uses += 1
                yield {
                    "contentBlockStart": {"start": {"toolUse": {"name": use.tool, "toolUseId": f"call_{self._uses}"}}}
                }
                yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(use.arguments)}}}}
                yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "end_turn" if isinstance(reply, str) else "tool_use"}}
        read, written = 400 + sum(len(str(each["content"])) for each in messages) // 4, len(str(reply)) // 4
        yield {
            "metadata": {
                "usage": {"inputTokens": read, "outputTokens": written, "totalTokens": read + written},
                "metrics": {"latencyMs": 0},
            }
        }
