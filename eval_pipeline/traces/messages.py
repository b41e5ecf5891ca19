"""Reads message content by its shape: OTel GenAI parts, Bedrock blocks, or chat messages with `content`."""

from typing import Any

import msgspec
from msgspec import Struct

from eval_pipeline.traces.surrogates import mend_surrogates

_decode = msgspec.json.Decoder().decode
HIDDEN = ("[REDACTED]", "__REDACTED__")
_MEDIA = frozenset({"image", "document", "video", "audio", "blob", "file", "uri", "image_url"})
_BLOCK_KINDS = _MEDIA | {
    *("text", "reasoning", "tool_call", "tool_call_response", "server_tool_call", "server_tool_call_response"),
    *("toolUse", "toolResult", "reasoningContent", "guardContent", "cachePoint", "interruptResponse"),
}
_MESSAGE_BODIES = ("parts", "content", "tool_calls")
_ROLES = ("system", "developer", "user", "assistant", "model", "tool")
_BEDROCK_RESULT_BLOCKS = _MEDIA | {"text", "json"}


class Request(Struct):
    """A model's request to run a tool."""

    call_id: str | None
    name: str
    arguments: Any


class Result(Struct):
    """What a tool gave back, as it was shown to a model."""

    call_id: str | None
    text: str | None
    failed: bool | None = None  # most message formats do not say


class Message(Struct):
    role: str
    text: str | None = None
    requests: list[Request] = []
    results: list[Result] = []


def parsed(value: Any) -> Any:
    """The value inside a JSON string, or the value itself. Content that was redacted is None."""
    if not isinstance(value, str):
        return value
    try:
        return _decode(value)
    except (ValueError, RecursionError):
        if "\\u" in value and (mended := mend_surrogates(value.encode())) is not None:
            return parsed(mended.decode())
        return None if value in HIDDEN else value


def as_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return None if value in HIDDEN else value
    return msgspec.json.encode(value).decode()


def read_messages(value: Any, role: str) -> list[Message]:
    """A list of messages, or the JSON of one. Anything else is a single message in the given role."""
    items = parsed(value)
    if _is_message(items):
        items = [items]
    if isinstance(items, list) and (not items or any(map(_is_message, items))):
        items = [item for item in items if isinstance(item, dict)]
        return [read_chat_message(item, role) for item in items]
    return [] if items is None else [read_content(value, role)]


def read_chat_message(item: dict[str, Any], role: str) -> Message:
    role = str(item.get("role") or role)
    content = item.get("parts", item.get("content"))
    if role == "tool" and (call_id := item.get("tool_call_id") or item.get("id")):
        return Message(role, results=[Result(as_text(call_id), result_text(content))])
    message = _from_blocks(content, role) if isinstance(content, list) else Message(role, as_text(content))
    calls = parsed(item.get("tool_calls"))
    for call in calls if isinstance(calls, list) else ():
        if isinstance(call, dict) and isinstance(function := call.get("function"), dict):
            message.requests.append(_request(call.get("id"), function.get("name"), function.get("arguments")))
    return message


def read_content(value: Any, role: str) -> Message:
    """One message's content: plain text, a list of blocks, or the JSON of such a list."""
    blocks = parsed(value) if isinstance(value, str) and value.startswith("[") else value
    if (text := _only_text(blocks)) is not None:
        return Message(role, text)
    if isinstance(blocks, list) and any(map(_is_block, blocks)):
        return _from_blocks(blocks, role)
    return Message(role, as_text(value))


def result_text(value: Any) -> str | None:
    """A tool's result as text. Every content block is kept, one a line; other JSON stays as it is."""
    blocks = parsed(value) if isinstance(value, str) and value.startswith(("[", '"')) else value
    if (text := _only_text(blocks)) is not None:
        return text
    if isinstance(blocks, list) and blocks and all(map(_is_result_block, blocks)):
        return "\n".join(_block_text(block) or "" for block in blocks)
    return as_text(blocks if isinstance(blocks, str) else value)


def _only_text(blocks: Any) -> str | None:
    """A short cut for the commonest content by far: one block of text."""
    if type(blocks) is list and len(blocks) == 1 and type(block := blocks[0]) is dict and len(block) == 1:
        return as_text(block.get("text"))
    return None


def _is_message(item: Any) -> bool:
    return isinstance(item, dict) and item.get("role") in _ROLES and not item.keys().isdisjoint(_MESSAGE_BODIES)


def _is_block(block: Any) -> bool:
    """Only known kinds count, since a user or an agent can say a JSON list too."""
    if not isinstance(block, dict):
        return False
    return str(block.get("type") if "type" in block or len(block) != 1 else next(iter(block))) in _BLOCK_KINDS


def _is_result_block(block: Any) -> bool:
    """Stricter than `_is_block`, because a tool's own list of records must not lose fields."""
    if not isinstance(block, dict):
        return False
    if len(block) == 1:
        ((key, content),) = block.items()
        return key in _BEDROCK_RESULT_BLOCKS and (key not in _MEDIA or isinstance(content, dict))
    return block.get("type") == "text" and block.keys() in ({"type", "text"}, {"type", "content"})


def _from_blocks(blocks: list[Any], role: str) -> Message:
    message = Message(role)
    texts = []
    for block in blocks:
        if not isinstance(block, dict):
            texts.append(as_text(block))
        elif isinstance(use := block.get("toolUse"), dict):
            message.requests.append(_request(use.get("toolUseId"), use.get("name"), use.get("input")))
        elif isinstance(result := block.get("toolResult"), dict):
            text = result_text(result.get("content"))
            message.results.append(Result(as_text(result.get("toolUseId")), text, _failed(result.get("status"))))
        elif block.get("type") == "tool_call":
            message.requests.append(_request(block.get("id"), block.get("name"), block.get("arguments")))
        elif block.get("type") == "tool_call_response":
            text = result_text(block.get("response", block.get("result")))
            message.results.append(Result(as_text(block.get("id")), text))
        else:
            texts.append(_block_text(block))
    if shown := [text for text in texts if text is not None]:
        message.text = "\n".join(shown)
    return message


def _failed(status: Any) -> bool | None:
    return None if status is None else status == "error"


def _request(call_id: Any, name: Any, arguments: Any) -> Request:
    return Request(as_text(call_id), as_text(name) or "", parsed(arguments))


def _block_text(block: dict[str, Any]) -> str | None:
    """What a reader would see of a block: None for reasoning, cache markers and the like."""
    kind = str(block.get("type") or next(iter(block), ""))
    if kind in ("text", "json"):
        return as_text(block.get(kind, block.get("content")))
    if kind == "guardContent" and isinstance(guarded := block.get(kind, block.get("content")), dict):
        text = guarded.get("text")
        return as_text(text.get("text") if isinstance(text, dict) else text)
    return f"[{kind}]" if kind in _MEDIA else None
