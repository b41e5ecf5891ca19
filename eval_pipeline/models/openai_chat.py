"""The OpenAI chat completions wire format, which vLLM, Ollama and llama.cpp also speak."""

import os
import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from eval_pipeline.models import Block, Ending, Message, Reply, Request, Usage
from eval_pipeline.models.settings import ModelSettings
from eval_pipeline.models.wire import HttpWire
from eval_pipeline.retry import TransientError

_OPENAI = "https://api.openai.com/v1"
_KEY = "OPENAI_API_KEY"
_ACCOUNT = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
_ENDINGS: dict[str | None, Ending] = {"length": "cut_off", "content_filter": "refused"}
_OF_OPENAI = re.compile(r"\b(?:gpt-\d|o\d)")
_WANTS_NEW_LIMIT = re.compile(r"use \W*max_completion_tokens", re.IGNORECASE)


class _Part(Struct):
    text: str = ""  # a part of reasoning has none


class _Message(Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None


class _Choice(Struct):
    message: _Message
    finish_reason: str | None = None


class _Details(Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _Details | None = None


class _Completion(Struct):
    choices: list[_Choice]
    usage: _Usage | None = None


_decode = msgspec.json.Decoder(_Completion).decode


class OpenAIChat(HttpWire):
    path = "/chat/completions"

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings, settings.base_url or os.environ.get("OPENAI_BASE_URL") or _OPENAI, _KEY)
        self._headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        self._at_openai = self.base_url == _OPENAI  # other servers may refuse keys that they do not know
        if self._at_openai:  # or else the key's default organisation and project are billed
            self._headers |= {header: value for header, name in _ACCOUNT.items() if (value := os.environ.get(name))}
        # OpenAI's models refuse the older name, and other servers, such as Ollama, ignore the newer.
        is_openais = self._at_openai or _OF_OPENAI.search(settings.model_id)
        self._limit = "max_completion_tokens" if is_openais else "max_tokens"
        # From gpt-5.6, a cached prefix is matched only at a breakpoint.
        release = re.match(r"gpt-(\d+)(?:\.(\d+))?", settings.model_id)
        recent = self._at_openai and release is not None and (int(release[1]), int(release[2] or 0)) >= (5, 6)
        self.marks_cache = recent if settings.cache_markers is None else settings.cache_markers

    def headers(self, method: str, url: str, body: Any) -> Mapping[str, str]:
        return self._headers

    def body(self, request: Request, max_tokens: int) -> dict[str, Any]:
        system, native = self.framing(request)
        *earlier, last = request.messages
        # No temperature: several current models refuse it.
        body: dict[str, Any] = {
            "model": self.settings.model_id,
            "messages": [
                *([{"role": "system", "content": system}] if system else ()),
                *(_message(each, ()) for each in earlier),
                _message(last, request.marks),
            ],
            self._limit: max_tokens,
        }
        if native and request.schema:
            schema = {"name": "reply", "strict": True, "schema": request.schema.native}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        if request.group and self._at_openai:
            body["prompt_cache_key"] = request.group
        if self.marks_cache and request.group:  # or else the question too would be written to the cache, at a price
            body["prompt_cache_options"] = {"mode": "explicit"}
        return body

    def decode(self, body: bytes) -> Reply:
        completion = _decode(body)
        choice, usage = completion.choices[0], completion.usage or _Usage()
        cache = usage.prompt_tokens_details or _Details()
        text, sent, output = choice.message.content or "", usage.prompt_tokens, usage.completion_tokens
        if sent and usage.total_tokens:  # some servers count the reasoning that they bill only in the total
            output = max(output or 0, usage.total_tokens - sent)
        return Reply(
            (text if isinstance(text, str) else "".join(part.text for part in text)) or choice.message.refusal or "",
            "refused" if choice.message.refusal else _ENDINGS.get(choice.finish_reason, "done"),
            Usage(sent, cache.cached_tokens, cache.cache_write_tokens, output),
        )

    def refusal(self, status: int, said: str, retry_after: str | None) -> Exception:
        if status == 400 and _WANTS_NEW_LIMIT.search(said):  # one of OpenAI's models, under another name
            self._limit = "max_completion_tokens"
            return TransientError("The model server does not take `max_tokens`.", "0")
        return super().refusal(status, said, retry_after)

    async def check(self) -> str:
        return await self.check_list("/models", _KEY)


def _message(message: Message, marks: Sequence[int]) -> dict[str, Any]:
    texts = [block for block in message.blocks if isinstance(block, str)]
    if not marks and len(texts) == len(message.blocks):  # which every compatible server accepts
        return {"role": message.role, "content": "".join(texts)}
    parts = [_part(block) for block in message.blocks]
    for mark in marks:
        parts[mark - 1]["prompt_cache_breakpoint"] = {"mode": "explicit"}
    return {"role": message.role, "content": parts}


def _part(block: Block) -> dict[str, Any]:
    if isinstance(block, str):
        return {"type": "text", "text": block}
    url = f"data:{block.media_type};base64,{b64encode(block.data).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}
