"""Tells an agent that failed, which is a result, from a provider that was down, which is not."""

from collections.abc import Iterator
from typing import Any, Literal

from eval_pipeline.errors import InputError
from eval_pipeline.retry import TransientError, is_transient
from eval_pipeline.user_code import describe

# By name, so that no provider's library is imported: those of Strands, botocore, OpenAI, Anthropic, httpx and aiohttp.
_OUTAGES = frozenset(
    {"ModelThrottledException", "ModelNetworkException", "ConnectionError", "HTTPClientError", "APIConnectionError"}
    | {"ReadTimeoutError", "TransportError", "ClientConnectionError"}
)
_AWS_OUTAGES = ("throttling", "serviceunavailable", "internalserver", "modelstreamerror", "modelnotready")
_NO_ACCESS = frozenset({"NoCredentialsError", "NoRegionError", "TokenRetrievalError", "UnauthorizedSSOTokenError"})
SHARED_AGENT = (
    "The target uses one Strands Agent for several trials, so each would see the others' messages. "
    "Make the agent inside the target's function, or name the agent itself as the target."
)
ONLY_PYTHON = "Only a Python target's tools can be replaced."
HAND_OVER = (
    "Only a Strands agent's tools are replaced by themselves, so have the target return its agent, and annotate it "
    "`-> Agent`. Or set `trusted_target: true`, if every other tool has @simulated_tool or returns "
    "current_trial().recorded.answer(name, arguments)."
)


class AgentFailedError(Exception):
    """The agent raised, or ran out of time. Its trial has failed."""

    def __init__(self, message: str, ending: Literal["raised", "timed_out"] = "raised") -> None:
        super().__init__(message)
        self.ending = ending


class NotRunError(Exception):
    """The trial says nothing about the agent, and trying again at once would not help."""


def classify(error: BaseException) -> Exception:
    """What an exception from a target means: a TransientError, a NotRunError, an AgentFailedError or an InputError."""
    if isinstance(error, TransientError | NotRunError | AgentFailedError | InputError):
        return error
    for cause in _chain(error):
        if isinstance(cause, TransientError):
            return cause
        kinds = {kind.__name__ for kind in type(cause).__mro__}
        if "ConcurrencyException" in kinds:
            return InputError(SHARED_AGENT)
        status, code, retry_after = _response(cause)
        if kinds & _OUTAGES or (status and is_transient(status)) or code.lower().startswith(_AWS_OUTAGES):
            return TransientError(describe(cause), retry_after)
        if kinds & _NO_ACCESS or status in (401, 403):
            return NotRunError(f"The agent has no access to its provider: {describe(cause)}")
    return AgentFailedError(describe(error))


def _chain(error: BaseException) -> Iterator[BaseException]:
    """The error and its stated causes. One that was merely being handled is no cause."""
    found = [error]
    for each in found:
        yield each
        causes = (each.__cause__, getattr(each, "original_exception", None), *getattr(each, "exceptions", ()))
        found += [cause for cause in causes if isinstance(cause, BaseException) and cause not in found]


def _response(error: BaseException) -> tuple[int | None, str, str | None]:
    """The status, the AWS error code and the Retry-After of the HTTP reply that an exception reports."""
    response: Any = getattr(error, "response", None)
    if isinstance(response, dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        return status, str(response.get("Error", {}).get("Code")), None
    holder = error if response is None else response
    status = getattr(holder, "status_code", None) or getattr(holder, "status", None)
    headers = getattr(holder, "headers", None)
    return status if isinstance(status, int) else None, "", headers.get("Retry-After") if headers else None
