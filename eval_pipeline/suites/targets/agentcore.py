"""A target on Amazon Bedrock AgentCore Runtime. Each conversation has a runtime session of its own."""

from contextlib import suppress
from typing import Any, Self

from botocore.exceptions import BotoCoreError, ClientError

from eval_pipeline import aws
from eval_pipeline.retry import TransientError
from eval_pipeline.suites.failures import AgentFailedError
from eval_pipeline.suites.reply import Reply
from eval_pipeline.suites.settings import AgentCoreSettings
from eval_pipeline.suites.targets.endpoint import EndpointTarget, receive
from eval_pipeline.suites.threads import call
from eval_pipeline.suites.trial import Trial

_BUSY = ("ServiceQuotaExceededException", "RetryableConflictException")


class AgentCoreTarget(EndpointTarget):
    def __init__(self, settings: AgentCoreSettings) -> None:
        super().__init__(settings)
        self._own, self.description = settings, settings.arn
        self._runtime = {"agentRuntimeArn": settings.arn} | (
            {"qualifier": settings.qualifier} if settings.qualifier else {}
        )

    async def __aenter__(self) -> Self:
        own = self._own
        # botocore must not retry by itself: the agent would hear the message twice in one session.
        options = {"retries": {"total_max_attempts": 1}, "read_timeout": 86_400, "max_pool_connections": 1024}
        self._client = aws.client("bedrock-agentcore", aws.region_of(own.arn), own.endpoint_url, own.profile, **options)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._client.close()

    async def send(self, trial: Trial, message: Any) -> Reply:
        reply: Reply = await call(self._invoke, trial, self.body(trial, message))
        return reply

    def _invoke(self, trial: Trial, body: bytes) -> Reply:
        with aws.attempt(self.description):
            try:
                response = self._client.invoke_agent_runtime(
                    **self._runtime,
                    runtimeSessionId=trial.conversation.id,
                    traceParent=trial.traceparent,
                    baggage=trial.baggage,
                    contentType="application/json",
                    payload=body,
                )
            except ClientError as error:
                if (code := error.response["Error"].get("Code")) == "RuntimeClientError":
                    raise AgentFailedError(str(error.response["Error"].get("Message"))) from None
                if code in _BUSY:
                    raise TransientError(f"{self.description} answered {code}.") from None
                raise
            content, content_type = bytearray(), response.get("contentType", "")
            with response["response"] as _:
                receive(content, response["response"].read(1), trial, content_type)  # a longer read would wait for more
                for piece in response["response"].iter_chunks(2**16):
                    receive(content, piece, trial, content_type)
        return self.read(content, content_type)

    async def end(self, trial: Trial) -> None:
        """An idle session is paid for until it expires. One whose spans are awaited is left to send them."""
        if trial.conversation.used and (trial.failure or not self.spans_from):
            with suppress(BotoCoreError, ClientError):
                await call(self._client.stop_runtime_session, **self._runtime, runtimeSessionId=trial.conversation.id)
