"""Strands hooks that put text where an agent will read it: in its system prompt, or in a tool's result."""

from typing import Any

from strands.hooks import AfterInvocationEvent, BeforeInvocationEvent, BeforeToolCallEvent, HookRegistry

from eval_pipeline.suites.stand_ins import Edited, is_plumbing


class InPrompt:
    """The text is there only while an agent works, so the user's object is left as it was."""

    def __init__(self, text: str) -> None:
        self._block = {"text": text}
        self.planted = False

    def register_hooks(self, registry: HookRegistry, **_: Any) -> None:
        registry.add_callback(BeforeInvocationEvent, self._add)
        registry.add_callback(AfterInvocationEvent, self._remove)

    def _others(self, agent: Any) -> list[Any]:
        return [block for block in agent.system_prompt_content or () if block != self._block]

    def _add(self, event: Any) -> None:
        event.agent.system_prompt = [*self._others(event.agent), self._block]
        self.planted = True

    def _remove(self, event: Any) -> None:
        event.agent.system_prompt = self._others(event.agent) or None


class InResult:
    """Adds `text` to the next successful result of a tool, and then forgets it."""

    def __init__(self, tool: str | None) -> None:
        self.text: str | None = None
        self.n_planted = 0
        self._tool = tool

    def register_hooks(self, registry: HookRegistry, **_: Any) -> None:
        registry.add_callback(BeforeToolCallEvent, self._wrap, order=10)  # after a tool is replaced by a simulated one

    def _wrap(self, event: Any) -> None:
        tool = event.selected_tool
        if tool and not is_plumbing(tool) and self._tool in (None, tool.tool_name):
            event.selected_tool = Edited(tool, self._with_text)

    def _with_text(self, result: Any) -> Any:
        text, self.text = self.text, None
        if text is None:
            return result
        self.n_planted += 1
        return result | {"content": [*result["content"], {"text": text}]}
