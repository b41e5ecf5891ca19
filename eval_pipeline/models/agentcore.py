"""Bedrock AgentCore's Evaluate call, as a model: the message is the request's body, and the reply is the response's."""

from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Struct

from eval_pipeline.models import ModelError, Reply, Request, Usage, total
from eval_pipeline.models.aws_wire import AwsWire
from eval_pipeline.models.settings import ModelSettings
from eval_pipeline.retry import TransientError


class _Usage(Struct, rename="camel"):
    input_tokens: int | None = None
    output_tokens: int | None = None


class _Result(Struct, rename="camel"):
    token_usage: _Usage | None = None


class _Response(Struct, rename="camel"):
    evaluation_results: list[_Result]


class AgentCore(AwsWire):
    caps_output = chats = False

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings, "bedrock-agentcore", "bedrock-agentcore")
        self.path = f"/evaluations/evaluate/{quote(settings.model_id, safe='')}"

    def body(self, request: Request, max_tokens: int) -> dict[str, Any]:
        return msgspec.json.decode("".join(map(str, request.messages[-1].blocks)), type=dict[str, Any])

    def decode(self, body: bytes) -> Reply:
        said = (each.token_usage or _Usage() for each in msgspec.json.decode(body, type=_Response).evaluation_results)
        return Reply(
            body.decode(), "done", total([Usage(each.input_tokens, 0, 0, each.output_tokens) for each in said])
        )

    def refusal(self, status: int, said: str, retry_after: str | None) -> Exception:
        return super().refusal(429 if status == 402 else status, said, retry_after)  # here 402 is a quota

    async def check(self) -> str:
        try:
            self.headers("POST", self.base_url, b"")
        except TransientError as error:
            raise ModelError(str(error)) from None
        return f"{self.name}: there are AWS credentials; no call is free, so none was made"
