"""Chat transcripts: lists of OpenAI, Anthropic or Bedrock messages. Each is stored whole, as one span."""

import re
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from datetime import UTC, date, datetime
from itertools import count, takewhile
from typing import Any

import msgspec
from msgspec import Raw
from xxhash import xxh3_64, xxh3_64_hexdigest, xxh3_128_hexdigest

from eval_pipeline.times import to_ns
from eval_pipeline.traces.dialects.chat import CHAT_SCOPE, MESSAGES, SYSTEM, TOOLS
from eval_pipeline.traces.lost import reject
from eval_pipeline.traces.messages import chat_message
from eval_pipeline.traces.span import Reject, Span, parse_time

TRACE_PREFIX = "chat-"
UNDATED = "undated chat"  # the name of a span whose time is only the day of its file

_MESSAGE_KEYS = ("messages", "traj", "trajectory", "conversation")
_SESSION_KEYS = ("session_id", "sessionId", "conversation_id", "conversationId", "thread_id")
_TIME_KEYS = ("start_time", "timestamp", "created_at", "created", "time")
_ATTRIBUTES = {"user_id": "user.id", "agent": "gen_ai.agent.name", "agent_version": "gen_ai.agent.version"}
_OWN_ID = re.compile(r"(.*)-[0-9a-f]{12}(?:-\d+)?", re.DOTALL)
_SPAN_ID = "1".zfill(16)
_encode = msgspec.json.Encoder(enc_hook=str).encode
_canonical = msgspec.json.Encoder(order="sorted").encode


def is_chat(value: Any) -> bool:
    """Whether this is a list of chat messages. Other items, such as a model's reasoning, may lie among them."""
    return isinstance(value, list) and any(isinstance(item, dict) and chat_message(item) for item in value)


def chat_spans(
    messages: Any,
    session_id: str,
    start_time: int,
    attributes: Mapping[str, Any] | None = None,
    *,
    end_time: int | None = None,
    system: Any = None,
    tools: Any = None,
) -> list[Span]:
    """The spans of a conversation. A turn has a duration only if it is the only one, and `end_time` is given."""
    if not is_chat(messages):
        raise ValueError("this is not a list of chat messages, each with a `role` and its `content`")
    for number, item in enumerate(messages, 1):
        if not isinstance(item, dict) or not (chat_message(item) or ("type" in item and "role" not in item)):
            raise ValueError(f"message {number} needs a `role` (system, user, assistant or tool) and its `content`")
    given = {**(attributes or {}), "session.id": session_id, MESSAGES: messages, SYSTEM: system, TOOLS: tools}
    encoded = _encode({key: value for key, value in given.items() if value is not None})
    trace_id, end = _trace_id(session_id), end_time or start_time
    return [Span(trace_id, _SPAN_ID, None, "chat", start_time, end, scope=CHAT_SCOPE, attributes=encoded)]


def _trace_id(*identity: Any) -> str:
    return TRACE_PREFIX + xxh3_128_hexdigest(_canonical(identity))


def _own_id(name: str, digest: str, copy: int) -> str:
    return f"{name}-{digest[:12]}" + (f"-{copy}" if copy > 1 else "")


def earlier_states(chat: Span, known: Container[str]) -> Iterator[str]:
    """The `known` trace ids that this chat had when it was shorter. One with an id of its own has had no other."""
    attributes = msgspec.json.decode(chat.attributes)
    if not (name := _OWN_ID.fullmatch(str(attributes.get("session.id")))):
        return
    hasher = xxh3_64()
    for number, message in enumerate(attributes[MESSAGES][:-1]):
        hasher.update((b"," if number else b"[") + _canonical(message))
        (closed := hasher.copy()).update(b"]")
        copies = (_trace_id(_own_id(name[1], closed.hexdigest(), copy)) for copy in count(1))
        yield from takewhile(known.__contains__, copies)


class ChatFile:
    """Reads the conversations of one file. Their ids depend on their content, and not on where the file lies."""

    def __init__(self, name: str, day: date) -> None:
        self._name = name.partition(".")[0] or "chat"
        self._midnight = to_ns(datetime(day.year, day.month, day.day, tzinfo=UTC))
        self._seen: Counter[str] = Counter()
        self._count = 0
        self._loose: dict[str | None, tuple[str, list[Any]]] = {}

    def read_array(self, items: list[Raw], data: bytes | memoryview, location: str) -> list[Span | Reject] | None:
        """A list of messages. None if the array holds something else, which is then left undecoded."""
        if not is_chat([msgspec.json.decode(item) for item in items[:3]]):
            return None
        return self._by_session(msgspec.json.decode(data), location)

    def read(self, value: dict[str, Any], location: str) -> list[Span | Reject] | None:
        """An object that holds a list of messages, or a single message. None for anything else."""
        if (key := next((key for key in _MESSAGE_KEYS if is_chat(value.get(key))), None)) is not None:
            return [self._conversation(value[key], value, location)]
        if chat_message(value):
            self._loose.setdefault(_stated_id(value), (location, []))[1].append(value)
            return []
        return None

    def rest(self) -> list[Span | Reject]:
        """The conversations that were written one message a line."""
        return [each for location, messages in self._loose.values() for each in self._by_session(messages, location)]

    def _by_session(self, messages: list[Any], location: str) -> list[Span | Reject]:
        groups: dict[str | None, list[Any]] = {}
        stated = None
        for message in messages:
            stated = (_stated_id(message) if isinstance(message, dict) else None) or stated
            groups.setdefault(stated, []).append(message)
        return [self._conversation(each, {"session_id": stated}, location) for stated, each in groups.items()]

    def _conversation(self, messages: list[Any], record: dict[str, Any], location: str) -> Span | Reject:
        self._count += 1
        plain_id = record.get("id")  # a row's number would be the same in the next file
        stated = _stated_id(record) or (plain_id if isinstance(plain_id, str) and not plain_id.isdecimal() else None)
        metadata = record["metadata"] if isinstance(record.get("metadata"), dict) else {}
        attributes = metadata | {
            _ATTRIBUTES.get(key, key): value
            for key, value in record.items()
            if isinstance(value, str | int | float) and key not in ("system", *_SESSION_KEYS)
        }
        config = record["toolConfig"] if isinstance(record.get("toolConfig"), dict) else record
        try:
            time = _stated_time([record, *messages])
            start = time or self._midnight + self._count * 10**6  # a millisecond apart, to keep the file's order
            session_id = stated or self._next_id(messages)
            system, tools = record.get("system"), config.get("tools")
            (span,) = chat_spans(messages, session_id, start, attributes, system=system, tools=tools)
        except ValueError as error:
            return reject(location, str(error), {"session_id": stated})
        if stated:  # the same opening is a copy, perhaps a longer one; another is more of the session
            spoken = [each for each in messages if each.get("role") not in ("system", "developer")]
            span.trace_id = _trace_id(session_id, spoken[:1], time)
        span.name = span.name if time else UNDATED
        return span

    def _next_id(self, messages: list[Any]) -> str:
        digest = xxh3_64_hexdigest(_canonical(messages))
        self._seen[digest] += 1
        return _own_id(self._name, digest, self._seen[digest])


def _stated_id(record: dict[str, Any]) -> str | None:
    for key in _SESSION_KEYS:
        if isinstance(value := record.get(key), str | int) and value != "":
            return str(value)
    return None


def _stated_time(records: list[Any]) -> int | None:
    """The first time given. Chat logs count in seconds or milliseconds as often as not, and the size tells which."""
    for record in records[:3]:
        for key in _TIME_KEYS if isinstance(record, dict) else ():
            if isinstance(value := record.get(key), str) and value:
                return parse_time(value)
            if isinstance(value, int | float) and value >= 10**9:  # a smaller number is a duration
                scale = next((scale for scale in (10**9, 10**6, 10**3) if value * scale < 10**19), 1)
                return parse_time(int(value * scale))
    return None
