"""Finds the conversation in what a framework was called with or returned, which it records in a shape of its own."""

from typing import Any

from eval_pipeline.traces.messages import Message, as_text, chat_message, parsed, read_chat_message, result_text

# The keys under which frameworks keep what was said, best first.
_WRAPPERS = {
    "user": ("messages", "inputs", "new_message", "input", "prompt", "task", "question", "query"),
    "assistant": ("messages", "outputs", "output"),
}
_MAX_WRAPPERS = 4


def read_state(recorded: Any, role: str) -> list[Message]:
    """The messages in a value or its JSON. With none, the innermost value is one message, as it was written."""
    value = parsed(recorded)
    for _ in range(_MAX_WRAPPERS):
        items = value if isinstance(value, list) else [value]
        if found := list(filter(None, map(chat_message, items))):
            return [read_chat_message(item, role) for item in found]
        key = next((key for key in _WRAPPERS[role] if key in value), None) if isinstance(value, dict) else None
        if key is None or (
            role == "assistant" and key != "messages" and value.keys() - {key, "kwargs", "input", "chat_history"}
        ):
            break  # an answer can be an object with an `output` among its other fields
        recorded = value = value[key]
    return [] if value is None else [Message(role, value if isinstance(value, str) else as_text(recorded))]


def tool_output(recorded: Any) -> str | None:
    """A tool's result as text, without the message that LangChain wraps it in."""
    message = chat_message(parsed(recorded))
    return result_text(message.get("content") if message and message["role"] == "tool" else recorded)
