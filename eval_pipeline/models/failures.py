"""What a server's refusal means: try again, ask for less, give up on this call, or stop the run."""

import re

from eval_pipeline.models import (
    ContextOverflowError,
    ForbiddenError,
    ModelError,
    ModelSetupError,
    ThrottledError,
    UnansweredError,
)
from eval_pipeline.retry import TransientError, is_transient


class AwayError(TransientError):
    """The server cannot be reached, as while it restarts."""


class DroppedError(AwayError, UnansweredError):
    """The connection broke after the call was sent."""


_OVERFLOW = re.compile(
    r"context[ _](length|size|window|limit)|available context|(prompt|input) is too long|too many total text bytes"
    r"|input tokens exceed|maximum model length|max_model_len|string_above_max_length",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(
    r"insufficient_quota|billing_hard_limit|credit balance is too low|specified API usage limits", re.IGNORECASE
)
_WRONG_MODEL_OR_KEY = re.compile(
    r"model identifier is invalid|on-demand throughput|invalid model|model_not_found|model \S+ not found"
    r"|not a valid model|unknown model|no such model|model (\S+ does )?not exist"
    r"|api key not valid|incorrect api key|security token|request signature|is not authorized to|access to the model",
    re.IGNORECASE,
)
_UNSUPPORTED = r"(?=.*(?:n[o']t support|unsupported|unavailable|not permitted|not allow|unrecognized|unknown param)).*"
_ADVICE = {
    "response_format|json_schema|output_?config|structured output": "Set `structured_output: false` for this model.",
    "prompt caching|cachePoint|cache_control|prompt_cache": "Set `cache_markers: false` for this model.",
}
_TOKEN_COUNT = re.compile(r"(\d{3,}) (?:input )?(?:tokens|maximum)")


def failure(status: int, said: str, retry_after: str | None = None) -> Exception:
    """The error for a reply other than 200, whose body is `said`."""
    said = " ".join(said[:4000].split())
    message = f"The model server answered {status}: {said[:300]}"
    if _NO_CREDIT.search(said):
        return ModelSetupError(f"{message} The account has no credit left.")
    if status == 413 or (status == 429 and "Request too large" in said):  # more than a minute's quota never fits
        return ContextOverflowError(message)
    if status in (429, 503, 529):
        return ThrottledError(message, retry_after)
    if status in (400, 422, 500) and _OVERFLOW.search(said):
        return overflow(message, said)
    if status in (408, 504, 524):  # a gateway gave up waiting, and the model may have gone on
        return UnansweredError(message, retry_after)
    if is_transient(status):
        return (AwayError if status == 502 else TransientError)(message, retry_after)
    for feature, advice in _ADVICE.items():
        if re.match(f"{_UNSUPPORTED}(?:{feature})", said, re.IGNORECASE):
            return ModelSetupError(f"{message} {advice}")
    if status in (401, 402, 403, 404, 405, 501) or status < 400 or _WRONG_MODEL_OR_KEY.search(said):
        kind = ForbiddenError if status == 403 and not _WRONG_MODEL_OR_KEY.search(said) else ModelSetupError
        return kind(f"{message} Check `model`, `base_url` and the key.")
    return ModelError(message)


def overflow(message: str, said: str) -> ContextOverflowError:
    """Most servers name two counts of tokens: what fits, and what was sent."""
    counts = sorted(map(int, _TOKEN_COUNT.findall(said)[:2]))
    return ContextOverflowError(message, counts[0] / counts[1] if len(counts) == 2 and counts[0] else None)
