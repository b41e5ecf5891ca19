"""The one retry policy: a few attempts, with growing waits, or the wait that the server asks for.

A server that is known to be there gets more, so that unattended work outlasts a restart.
These are plain loops, because tenacity took a quarter of the CPU of a model call.
"""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from email.utils import parsedate_to_datetime
from typing import TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")
ATTEMPTS = 4
OUTAGE_SECONDS = 300
_MAX_BACKOFF_SECONDS, _MAX_WAIT_SECONDS = 30, 120


class TransientError(Exception):
    """This attempt failed, and a later one may succeed. `retry_after` is the server's Retry-After header."""

    def __init__(self, message: str, retry_after: str | None = None) -> None:
        super().__init__(message)
        self.retry_after = _seconds(retry_after)

    def wait(self, failures: int) -> float:
        """Seconds to wait after this error, the last of `failures` in a row."""
        return backoff(failures) if self.retry_after is None else self.retry_after


def is_transient(status: int) -> bool:
    """Whether an HTTP status is worth another attempt."""
    return status in (408, 409, 429) or (status >= 500 and status != 501)


def backoff(failures: int) -> float:
    return min(0.25 * 2.0 ** min(failures, 10), _MAX_BACKOFF_SECONDS) + random.uniform(0, 0.5)


def retrying(attempt: Callable[[], T], attempts: int = ATTEMPTS) -> T:
    """The result of `attempt`, which is called again while it raises TransientError. The last error is raised."""
    for failures in range(1, attempts):
        try:
            return attempt()
        except TransientError as error:
            time.sleep(error.wait(failures))
    return attempt()


async def retrying_async(attempt: Callable[[], Awaitable[T]], attempts: int = ATTEMPTS) -> T:
    for failures in range(1, attempts):
        try:
            return await attempt()
        except TransientError as error:
            await asyncio.sleep(error.wait(failures))
    return await attempt()


def outage_waits(seconds: float = OUTAGE_SECONDS) -> Iterator[float]:
    """The wait before each attempt after the first few, until this long has passed."""
    deadline = time.monotonic() + seconds
    for failures in range(ATTEMPTS, 2 * ATTEMPTS + int(seconds / _MAX_BACKOFF_SECONDS)):
        if (left := deadline - time.monotonic()) <= 0:
            return
        yield min(backoff(failures), left)


class Patience:
    """Retries the requests to one server, from any thread.

    A server that has never answered gets the usual attempts, so that a wrong address fails quickly. One that is `known`
    is waited for. Once that has been in vain, each request gets one attempt until one succeeds.
    """

    def __init__(self, name: str, seconds: float = OUTAGE_SECONDS) -> None:
        self.known = False
        self._name, self._seconds, self._down = name, seconds, False

    def retrying(self, attempt: Callable[[], T]) -> T:
        """The result of `attempt`, or its last TransientError."""
        try:
            result = attempt() if self._down else self._outlasting(attempt)
        except TransientError as error:
            self._down = error.retry_after is None
            raise
        self.known, self._down = True, False
        return result

    def _outlasting(self, attempt: Callable[[], T]) -> T:
        try:
            return retrying(attempt)
        except TransientError as error:
            if not (self._seconds and (self.known or error.retry_after is not None)):
                raise
            last = error
        log.warning("%s is not answering. Trying again for %g s.", self._name, self._seconds)
        for wait in outage_waits(self._seconds):
            time.sleep(max(wait, last.retry_after or 0))
            try:
                return attempt()
            except TransientError as error:
                last = error
        raise last


def _seconds(header: str | None) -> float | None:
    """Seconds to wait, from a header that holds either seconds or a date."""
    try:
        seconds = float(header or "")
    except ValueError:
        try:
            seconds = parsedate_to_datetime(header or "").timestamp() - time.time()
        except (ValueError, OverflowError):
            return None
    return min(seconds, _MAX_WAIT_SECONDS) if seconds >= 0 else None
