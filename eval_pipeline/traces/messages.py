"""Reads message content by its shape: GenAI or Gemini parts, Bedrock or Anthropic blocks, or chat messages."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from eval_pipeline.traces.images import Image, read_image
from eval_pipeline.traces.limits import MAX_DEPTH, text_problem
from eval_pipeline.traces.surrogates import mend_surrogates

_MESSAGE_JSON = re.compile(r'\[\{"(role|parts|text|type|content)": ?["\[]|\{"(messages|inputs|outputs)": ?[\[{]')
_decode = msgspec.json.Decoder().decode
_JSON_STARTS = frozenset('{["-0123456789tfn \t\r\n')
HIDDEN = ("[REDACTED]", "__REDACTED__")
_MEDIA = frozenset(
    {"image", "document", "video", "audio", "blob", "file", "uri", "binary", "image_url", "image-url"}
    | {"input_image", "input_file", "input_audio", "inline_data", "inlineData", "file_data", "fileData"}
)
_BLOCK_KINDS = _MEDIA | {
    *("text", "reasoning", "tool_call", "tool_call_response", "server_tool_call", "server_tool_call_response"),
    *("toolUse", "toolResult", "reasoningContent", "guardContent", "cachePoint", "interruptResponse"),
}
_MESSAGE_BODIES = ("parts", "content", "tool_calls", "function_call")
_ROLE_NAMES = {"human": "user", "ai": "assistant", "model": "assistant", "function": "tool"}
_ROLES = ("system", "developer", "user", "assistant", "tool", *_ROLE_NAMES)
_CALL_IDS = ("toolUseId", "tool_use_id", "toolCallId", "call_id", "id")
# A block of one of these kinds either says so in `type`, or has its fields under that key.
_REQUEST_KINDS = ("toolUse", "function_call", "tool_call", "tool_use", "tool-call")
_RESULT_KINDS = ("toolResult", "function_response", "tool_call_response", "tool_result", "tool-result")
_BEDROCK_RESULT_BLOCKS = _MEDIA | {"text", "json"}
# A tool's own list of records can be long, and is not decoded just to find that out.
_MAY_BE_BLOCKS = re.compile(rf'"|\[\s*\{{\s*"(?:type|content|{"|".join(_BEDROCK_RESULT_BLOCKS)})"').match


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
    images: tuple[Image, ...] = ()


_EARLIER = Message("earlier")


def parsed(value: Any) -> Any:
    """The value inside a JSON string, or the value itself. Content that was redacted is None."""
    if not isinstance(value, str):
        return value
    if value[:1] not in _JSON_STARTS:  # most plain text, for which the parser's error would be slow
        return None if value in HIDDEN else value
    if len(value) > 2 * MAX_DEPTH and value.count("[") + value.count("{") > MAX_DEPTH and text_problem(value.encode()):
        return value  # too deep to be stored as a structure, so it stays text
    try:
        return _decode(value)
    except (ValueError, RecursionError):
        if "\\u" in value and (mended := mend_surrogates(value.encode())) is not None:
            return parsed(mended.decode())
        return None if value in HIDDEN else value


def is_cut(value: Any) -> bool:
    """Whether what `parsed` gave back is message JSON that a length limit cut short, and so is nobody's words."""
    return isinstance(value, str) and _MESSAGE_JSON.match(value) is not None


def as_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return None if value in HIDDEN else value
    return msgspec.json.encode(value).decode()


def read_messages(value: Any, role: str) -> list[Message]:
    """A list of messages, or the JSON of one. Anything else is a single message in the given role."""
    items = None if value is None else parsed(value)
    if items is None or items == [] or is_cut(items):
        return []
    return messages_in(items, role) or [read_content(value, role)]


def messages_in(value: Any, role: str) -> list[Message]:
    """The messages in a decoded list, or the one that the value is. Empty if there are none.

    Every model call repeats the earlier turns, so before the user's latest words only system messages are read.
    """
    found = []
    spoke = earlier = False
    for item in reversed(value) if isinstance(value, list) else (value,):
        if (fields := chat_message(item)) is None:
            continue
        earlier = earlier or (spoke and fields["role"] not in ("user", "human"))
        if earlier and fields["role"] not in ("system", "developer"):
            found.append(_EARLIER)
        else:
            found.append(message := read_chat_message(fields, role))
            spoke = spoke or (message.role == "user" and message.text is not None and not message.results)
    found.reverse()
    return found


def chat_message(item: Any) -> dict[str, Any] | None:
    """The fields of a message, with its `role`, from any of LangChain's spellings too. None if it is no message."""
    if type(item) is dict and item.get("role") in _ROLES and ("parts" in item or "content" in item):
        return item
    if isinstance(item, list) and len(item) == 2 and item[0] in _ROLES and isinstance(item[1], str):
        return {"role": item[0], "content": item[1]}
    if not isinstance(item, dict):
        return None
    if item.get("type") in ("function_call", "function_call_output"):  # items of OpenAI's Responses API
        answered = item["type"] == "function_call_output"
        result = {"role": "tool", "tool_call_id": item.get("call_id"), "content": item.get("output")}
        return result if answered else {"role": "assistant", "tool_calls": [item]}
    if item.keys() >= {"toolCallId", "toolName"}:  # a model's output in the Vercel AI SDK
        return {"role": "assistant", "tool_calls": [item]}
    if "role" not in item:
        inner = item.get("kwargs" if "lc" in item else "message" if "finish_reason" in item else "data")
        item = inner if isinstance(inner, dict) else item
        item = item if "role" in item else item | {"role": item.get("type")}
    elif isinstance(item["role"], str):
        item = item | {"role": item["role"].strip().lower()}
    return item if item["role"] in _ROLES and not item.keys().isdisjoint(_MESSAGE_BODIES) else None


def read_chat_message(item: dict[str, Any], role: str) -> Message:
    role = str(item.get("role") or role)
    role = _ROLE_NAMES.get(role, role)
    content = item["parts"] if "parts" in item else item.get("content")
    if len(item) == 2 and type(content) is str:
        return Message(role, None if content in HIDDEN else content)
    if role == "tool" and (call_id := item.get("tool_call_id") or item.get("id")):
        return Message(role, results=[Result(as_text(call_id), result_text(content), _failed(item.get("status")))])
    message = _from_blocks(content, role) if isinstance(content, list) else Message(role, as_text(content))
    if isinstance(item.get("function_call"), dict):  # OpenAI's first spelling
        message.requests.append(_request(item["function_call"]))
    if "tool_calls" not in item and "additional_kwargs" not in item:
        return message
    extra = item.get("additional_kwargs")
    calls = item.get("tool_calls") or (extra and isinstance(extra, dict) and extra.get("tool_calls"))
    if calls and isinstance(calls := parsed(calls), list):
        message.requests += [_request(call) for call in calls if isinstance(call, dict)]
    return message


def read_content(value: Any, role: str) -> Message:
    """One message's content: plain text, a list of blocks, or the JSON of such a list."""
    blocks = parsed(value) if isinstance(value, str) and value.startswith("[") else value
    if (text := _only_text(blocks)) is not None:
        return Message(role, text)
    if isinstance(blocks, list) and any(map(_is_block, blocks)):
        return _from_blocks(blocks, role)
    return Message(role, None if is_cut(blocks) else as_text(value))


def result_text(value: Any) -> str | None:
    """A tool's result as text. Every content block is kept, one a line; other JSON stays as it is."""
    if type(value) is str and not _MAY_BE_BLOCKS(value):
        return None if value in HIDDEN else value
    blocks = parsed(value)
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
    if len(blocks) == 1 and type(only := blocks[0]) is dict and len(only) <= 2 and (text := _plain_text(only)):
        return Message(role, text)
    message = Message(role)
    texts = []
    for block in blocks:
        if not isinstance(block, dict):
            texts.append(as_text(block))
        elif (request := _inner(block, _REQUEST_KINDS)) is not None:
            message.requests.append(_request(request))
        elif (result := _inner(block, _RESULT_KINDS)) is not None:
            message.results.append(_result(result))
        elif not block.get("thought"):
            kind = _kind(block)
            image = read_image(block, kind) if kind in _MEDIA else None
            message.images += (image,) if image else ()
            texts.append("[image]" if image else _block_text(block))
    if texts and (shown := [text for text in texts if text is not None]):
        message.text = "\n".join(shown)
    return message


def _plain_text(block: dict[str, Any]) -> str | None:
    """The text of a block that holds nothing else, which is the commonest content."""
    if len(block) == 1 or block.get("type") == "text":
        text = block.get("text") or (len(block) == 2 and block.get("content"))
        return text if type(text) is str and text not in HIDDEN else None
    return None


def _result(block: dict[str, Any]) -> Result:
    content = _first(block, "content", "response", "result", "output")
    failed = bool(block.get("is_error")) if block.get("type") == "tool_result" else _failed(block.get("status"))
    if block.get("type") == "tool-result" and isinstance(content, dict) and content.keys() == {"type", "value"}:
        failed, content = str(content["type"]).startswith("error"), content["value"]  # the Vercel AI SDK's
    return Result(as_text(_first(block, *_CALL_IDS)), result_text(content), failed)


def _failed(status: Any) -> bool | None:
    return None if status is None else status == "error"


def _inner(block: dict[str, Any], kinds: tuple[str, ...]) -> dict[str, Any] | None:
    if "type" in block:
        return block if block["type"] in kinds else None
    for kind in kinds:
        if isinstance(inner := block.get(kind), dict):
            return inner
    return None


def _first(fields: dict[str, Any], *keys: str) -> Any:
    for key in keys:
        if (value := fields.get(key)) is not None:
            return value
    return None


def _request(call: dict[str, Any]) -> Request:
    function = call["function"] if isinstance(call.get("function"), dict) else call
    name, arguments = _first(function, "name", "toolName"), _first(function, "arguments", "args", "input")
    return Request(as_text(_first(call, *_CALL_IDS)), as_text(name) or "", parsed(arguments))


def _kind(block: dict[str, Any]) -> str:
    return str(block.get("type") or next((key for key, value in block.items() if value is not None), ""))


def _block_text(block: dict[str, Any]) -> str | None:
    """What a reader would see of a block: None for reasoning, cache markers and the like."""
    kind = "text" if "type" not in block and block.get("text") is not None else _kind(block)
    if kind in ("text", "json", "input_text", "output_text"):
        return as_text(_first(block, kind, "text", "content"))
    if kind == "guardContent" and isinstance(guarded := block.get(kind, block.get("content")), dict):
        text = guarded.get("text")
        return as_text(text.get("text") if isinstance(text, dict) else text)
    return f"[{kind}]" if kind in _MEDIA else None
