"""The Bedrock Converse wire format."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Struct

from eval_pipeline.models import Ending, Message, ModelSetupError, Reply, Request, Usage
from eval_pipeline.models.aws_wire import AwsWire
from eval_pipeline.models.settings import ModelSettings

ENDINGS: dict[str | None, Ending] = {
    "max_tokens": "cut_off",
    "guardrail_intervened": "refused",
    "content_filtered": "refused",
    "model_context_window_exceeded": "overflow",
}
# Bedrock refuses a cache point for a model that has no cache.
_CACHING = re.compile(r"claude-(?!v2|instant|3-(?:haiku|sonnet|opus|5-sonnet))|amazon\.nova")
_WRONG_KEY = re.compile("security token|signature|api key", re.IGNORECASE)


class _Block(Struct):
    text: str = ""  # a block of reasoning has none


class _Message(Struct):
    content: list[_Block]


class _Output(Struct):
    message: _Message


class _Usage(Struct, rename="camel"):
    input_tokens: int  # without those read from and written to the cache
    output_tokens: int
    cache_read_input_tokens: int | None = None
    cache_write_input_tokens: int | None = None


class _Response(Struct, rename="camel"):
    output: _Output
    stop_reason: str | None = None
    usage: _Usage | None = None


_decode = msgspec.json.Decoder(_Response).decode


class BedrockConverse(AwsWire):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings, "bedrock-runtime", "bedrock", "AWS_BEARER_TOKEN_BEDROCK")
        self.path = f"/model/{quote(settings.model_id, safe='')}/converse"
        caching = _CACHING.search(settings.model_id) is not None
        self.marks_cache = caching if settings.cache_markers is None else settings.cache_markers

    def body(self, request: Request, max_tokens: int) -> dict[str, Any]:
        system, native = self.framing(request)
        body = {
            "messages": converse_messages(request.messages, request.marks),
            "inferenceConfig": {"maxTokens": max_tokens},
        }
        if system:
            body["system"] = [{"text": system}]
        if native and request.schema:
            structure = {"jsonSchema": {"name": "reply", "schema": request.schema.native_text}}
            body["outputConfig"] = {"textFormat": {"type": "json_schema", "structure": structure}}
        return body

    def decode(self, body: bytes) -> Reply:
        response, usage = _decode(body), Usage()
        if said := response.usage:
            read, written = said.cache_read_input_tokens or 0, said.cache_write_input_tokens or 0
            usage = Usage(said.input_tokens + read + written, read, written, said.output_tokens)
        text = "".join(block.text for block in response.output.message.content)
        return Reply(text, ENDINGS.get(response.stop_reason, "done"), usage)

    async def check(self) -> str:
        """Counts the tokens of one word, which is free."""
        body = msgspec.json.encode({"input": {"converse": {"messages": converse_messages([Message("user", "Hi")])}}})
        status, said = await self.status_of("POST", self.path.removesuffix("converse") + "count-tokens", body)
        if status in (401, 403) and _WRONG_KEY.search(said):
            raise ModelSetupError(f"Cannot use {self.name}: the AWS credentials are wrong or have expired.")
        return f"{self.name}: the server answers" + ("" if status == 200 else f" ({status} for a count of tokens)")


def converse_messages(messages: Sequence[Message], marks: Sequence[int] = ()) -> list[Any]:
    """Messages in Converse's shape, which is also that of Strands."""
    shaped: list[Any] = [
        {
            "role": message.role,
            "content": [
                {"text": block}
                if isinstance(block, str)
                else {"image": {"format": block.media_type.partition("/")[2], "source": {"bytes": block.data}}}
                for block in message.blocks
            ],
        }
        for message in messages
    ]
    for mark in sorted(marks, reverse=True):
        shaped[-1]["content"].insert(mark, {"cachePoint": {"type": "default"}})
    return shaped
