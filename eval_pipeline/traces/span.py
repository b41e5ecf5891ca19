"""The span as every source delivers it, and the record that could not be read."""

import base64
import re
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache

from msgspec import Raw, Struct

from eval_pipeline.times import NS_PER_DAY, to_ns

# A count of seconds, milliseconds or microseconds would otherwise pass as a moment in 1970.
EARLIEST_NS, LATEST_NS = 365 * NS_PER_DAY, 2**63 - 1
_BELOW_MICROSECONDS = re.compile(r"[.,]\d{6}(\d{1,3})")
_PLAIN_UTC = re.compile(r"(20\d\d-\d\d-\d\d[T ]\d\d:\d\d):([0-5]\d)\.(\d{1,9})Z?", re.ASCII).fullmatch
_STATUSES = {"0": "unset", "1": "ok", "2": "error", "ok": "ok", "error": "error"}
LOCAL_PARENT = "otel.parent_is_local"


class Span(Struct, gc=False, array_like=True):
    """One span. The bulky fields stay JSON, since most of them are never looked at."""

    trace_id: str
    span_id: str
    parent_span_id: str | None
    name: str
    start_time: int  # nanoseconds since 1970
    end_time: int | None  # None while the span is open
    status: str = "unset"  # or "ok", "error"
    status_message: str | None = None
    scope: str | None = None
    resource: bytes = b"{}"  # an object of name to value
    attributes: bytes = b"{}"  # an object of name to value
    events: bytes = b"[]"  # an array of OTLP events
    source: str = ""


class Reject(Struct, frozen=True):
    """A record that could not be read: where it is in its file or reply, and why."""

    location: str
    reason: str
    # What it belonged to, as far as that can be made out.
    trace_ids: tuple[str, ...] = ()
    span_ids: tuple[str, ...] = ()
    session_ids: tuple[str, ...] = ()


Batch = Sequence[Span | Reject]


@lru_cache(maxsize=1024)  # a trace's id and its parents' ids come again and again
def parse_id(text: str) -> str | None:
    """An id in lower case, or None for one of zeros. Protobuf's JSON writer spells ids in base64, not in hex."""
    if len(text) in (12, 24) and text[-1] == "=":
        text = base64.urlsafe_b64decode(text).hex()
    return text.lower() if text.strip("0") else None


def one_line(value: Raw, empty: bytes = b"{}") -> bytes:
    """JSON to store as it is. It must be of the same kind as `empty`, or null."""
    text = bytes(value)
    if text[0] == empty[0]:
        return text.replace(b"\n", b" ")
    if text != b"null":
        raise ValueError("its attributes are not an object, or its events not a list")
    return empty


def with_flags(attributes: bytes, name: str | None, flags: int | None) -> bytes:
    """Notes on an agent's span that OTLP's flags put its parent in the same process. Then that parent is due."""
    if flags and flags & 0x300 == 0x100 and name and name.startswith("invoke_agent") and len(attributes) > 4:
        return b'%s,"%s":true}' % (attributes[:-1], LOCAL_PARENT.encode())
    return attributes


def parse_status(code: object) -> str:
    """A span's status, from OTLP's number or any spelling of its name."""
    return _status(str(code))


@lru_cache(maxsize=64)
def _status(code: str) -> str:
    return _STATUSES.get(code.lower().rpartition("_")[2], "unset")


@lru_cache(maxsize=4096)
def _minute(text: str) -> int:
    return to_ns(datetime.fromisoformat(text))


def parse_time(value: str | int | float) -> int:
    """Nanoseconds since 1970, from such a count or from ISO 8601 text."""
    if type(value) is str and (utc := _PLAIN_UTC(value)):  # the commonest spelling by far
        return _minute(utc[1]) + int(utc[2] + utc[3].ljust(9, "0"))
    try:
        ns = int(value)
    except (ValueError, OverflowError):
        try:
            finer = _BELOW_MICROSECONDS.search(str(value))  # which a datetime cannot hold
            ns = to_ns(datetime.fromisoformat(str(value).replace("/", "-"))) + (
                int(finer[1].ljust(3, "0")) if finer else 0
            )
        except ValueError:
            raise ValueError(f"the time {str(value)[:60]!r} is neither nanoseconds nor ISO 8601") from None
    if not EARLIEST_NS <= ns <= LATEST_NS:
        raise ValueError(f"the time {str(value)[:60]!r} is outside 1971 to 2262; times must be in nanoseconds")
    return ns
