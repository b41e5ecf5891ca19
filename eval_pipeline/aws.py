"""AWS clients, made from the usual variables and files: `AWS_PROFILE`, `AWS_REGION`, `AWS_ENDPOINT_URL` and the rest.

boto3 is slow to import, so import this module only where it is used.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import boto3
import botocore.session
from botocore import exceptions
from botocore.config import Config
from botocore.retries import standard

from eval_pipeline.errors import IncompleteError, InputError, PipelineError
from eval_pipeline.retry import Patience, TransientError

T = TypeVar("T")
CONFIG = Config(
    connect_timeout=10, read_timeout=60, max_pool_connections=32, retries={"mode": "standard"}, tcp_keepalive=True
)
_WRONG_KEY = {
    *("InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "ExpiredToken", "ExpiredTokenException"),
    *("InvalidClientTokenId", "InvalidSignatureException", "UnrecognizedClientException"),
}
_UNREACHABLE = (
    *(exceptions.ConnectionError, exceptions.HTTPClientError),
    *(exceptions.IncompleteReadError, exceptions.FlexibleChecksumError),
)
_creating = threading.Lock()  # a session is not safe to share between threads; the clients that it makes are


def region_or_usual(region: str | None) -> str | None:
    """boto3 alone would ignore `AWS_REGION`, which every other AWS tool reads."""
    return region or os.environ.get("AWS_REGION")


def session(region: str | None = None, profile: str | None = None) -> boto3.Session:
    """A new one, with the credentials of the moment. All share the services' descriptions, which are slow to read."""
    core = botocore.session.get_session()
    core.register_component("data_loader", _descriptions())
    return boto3.Session(region_name=region_or_usual(region), profile_name=profile, botocore_session=core)


@cache
def _descriptions() -> Any:
    return botocore.session.get_session().get_component("data_loader")


def client(
    service: str, region: str | None = None, endpoint_url: str | None = None, profile: str | None = None, **config: Any
) -> Any:
    """A client with timeouts and bounded retries (`AWS_MAX_ATTEMPTS`). `config` overrides botocore's `Config`."""
    with making(service):
        merged = CONFIG.merge(Config(**config))
        return session(region, profile).client(service, endpoint_url=endpoint_url, config=merged)


@contextmanager
def making(service: str) -> Iterator[None]:
    """For code that makes a client."""
    with _creating, explained(f"AWS ({service})"):
        try:
            yield
        except ValueError as error:  # an endpoint that is no address
            raise InputError(f"Cannot use AWS ({service}): {error}.") from None


def split_s3_url(url: str) -> tuple[str, str]:
    """The bucket and the key or prefix of `s3://bucket/prefix`."""
    bucket, _, key = url[len("s3://") :].partition("/")
    if not url.lower().startswith("s3://") or not bucket:
        raise InputError(f"{url} is not an S3 address. Write it as s3://bucket/prefix.")
    return bucket, key


@contextmanager
def explained(what: str) -> Iterator[None]:
    """Turns a failed call into one sentence about `what`: an IncompleteError for an outage, else an InputError."""
    try:
        yield
    except (exceptions.BotoCoreError, exceptions.ClientError) as error:
        raise _explain(error, what) from None


@contextmanager
def attempt(what: str) -> Iterator[None]:
    """Like `explained`, for code that is retried: an outage is a TransientError."""
    try:
        with explained(what):
            yield
    except IncompleteError as outage:
        raise TransientError(str(outage)) from None


def patiently(what: str, call: Callable[[], T], patience: Patience) -> T:
    """The result of a call that is safe to repeat. boto3's own retries span seconds, and not the reading of a body."""
    try:
        return patience.retrying(attempt(what)(call))
    except TransientError as outage:
        raise IncompleteError(str(outage)) from None


def region_of(name: str) -> str | None:
    """The Region in an ARN. None for a plain name."""
    parts = name.split(":")
    return parts[3] or None if parts[0] == "arn" and len(parts) > 3 else None


def _explain(error: Any, what: str) -> PipelineError:
    if isinstance(error, _UNREACHABLE):
        return IncompleteError(f"Cannot reach {what}: {_line(error)}.")
    if isinstance(error, exceptions.NoCredentialsError):
        return InputError(f"Cannot use {what}: there are no AWS credentials; set AWS_PROFILE or AWS_ACCESS_KEY_ID.")
    if isinstance(error, exceptions.NoRegionError):
        return InputError(f"Cannot use {what}: there is no AWS region; set AWS_REGION.")
    if not isinstance(error, exceptions.ClientError):
        return InputError(f"Cannot use {what}: {_line(error)}.")
    code = error.response.get("Error", {}).get("Code") or "no code"
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
    if status >= 500 or status == 429 or _is_passing(error):
        return IncompleteError(f"Cannot reach {what}: it keeps answering {status} ({code}).")
    if code in _WRONG_KEY:
        return InputError(f"Cannot use {what}: the AWS credentials are wrong or have expired ({code}).")
    if code == "NoSuchBucket":
        return InputError(f"Cannot use {what}: the bucket does not exist.")
    if code.startswith(("AccessDenied", "Authorization", "Forbidden", "403")):
        return InputError(f"Cannot use {what}: these AWS credentials may not call {error.operation_name} there.")
    return InputError(f"Cannot use {what}: {_line(error.response.get('Error', {}).get('Message') or '')} ({code}).")


def _is_passing(error: Any) -> bool:
    """Many services throttle with a 400, under codes that botocore keeps the list of."""
    context = standard.RetryContext(attempt_number=1, parsed_response=error.response)
    checkers = (standard.ThrottledRetryableChecker(), standard.TransientRetryableChecker())
    return any(each.is_retryable(context) for each in checkers) or "Throttl" in (context.get_error_code() or "")


def _line(message: object) -> str:
    return " ".join(str(message).split()).rstrip(".")
