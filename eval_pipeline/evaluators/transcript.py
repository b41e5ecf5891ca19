"""A Session as a judge reads it.

It only grows: what the judge of an earlier turn or call sees is the start of what a later one sees, so it is rendered
once, and a provider's prefix cache serves them all. Text from the trace is escaped, and cannot close or open a tag.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from hashlib import sha256
from html import escape
from typing import NamedTuple

import msgspec

from eval_pipeline.images import picture
from eval_pipeline.models import Block, Picture
from eval_pipeline.traces.session import AgentRun, Session, ToolCall, ToolDefinition, Turn

# The lengths that long tool results are cut to. There are few, so that a session's questions mostly share one.
_CAPS = [int(256 * 2 ** (step / 2)) for step in range(34)]
# The formats that every provider takes.
_MILLISECOND = timedelta(milliseconds=1)
_MARK_LENGTH = 64  # a cut that saves less than its own mark is not made
PLAIN_MASK = re.compile("REDACTED_[A-Z]+")  # unlike a pseudonym, it is the same for any value


Subject = Session | Turn | ToolCall


class _Result(NamedTuple):
    """The one kind of text that may be shortened."""

    tag: str
    text: str
    seq: int


Piece = str | Picture | _Result | Turn | ToolCall  # a turn or a call marks the point where its judge stops reading


class Excerpt(NamedTuple):
    """The start of a transcript: what the judge of one subject sees."""

    transcript: "Transcript"
    subject: Subject
    n_blocks: int
    size: int  # bytes of text
    digest: str
    n_shortened: int
    has_masks: bool

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.transcript.blocks[: self.n_blocks]

    def within(self, size: int, keep: frozenset[int] = frozenset()) -> "Excerpt | None":
        """The same with its largest tool results shortened, except those of the calls in `keep`."""
        if self.size <= size:
            return self
        best = None
        for cap in _CAPS:
            shorter = self.transcript.capped(cap, keep).until(self.subject)
            if shorter.size > size:
                break
            best = shorter
        return best


class Transcript:
    """Blocks that end wherever a judge may stop: at each tool call, and at the end of each turn."""

    def __init__(self, pieces: Sequence[Piece], cap: int | None = None, keep: frozenset[int] = frozenset()) -> None:
        self._pieces = pieces
        self._capped: dict[tuple[int, frozenset[int]], Transcript] = {}
        self._stops: dict[int, tuple[int, int, str, int, bool]] = {}
        blocks: list[Block] = []
        lines: list[str] = []
        digest, size, n_shortened, has_masks = sha256(), 0, 0, False
        self._last = (0, size, "", n_shortened, has_masks)
        for piece in pieces:
            if isinstance(piece, str):
                lines.append(piece)
            elif isinstance(piece, _Result):
                limit = cap if cap and len(piece.text) > cap + _MARK_LENGTH and piece.seq not in keep else None
                n_shortened += limit is not None
                lines.append(_result(piece, limit))
            else:
                if lines:
                    blocks.append(text := "\n".join(lines) + "\n")
                    digest.update(encoded := text.encode())
                    size += len(encoded)
                    has_masks = has_masks or ("REDACTED_" in text and PLAIN_MASK.search(text) is not None)
                    lines = []
                if isinstance(piece, Picture):
                    blocks.append(piece)
                    digest.update(b"<" + sha256(piece.data).digest())
                else:
                    self._stops[id(piece)] = self._last = (
                        len(blocks),
                        size,
                        digest.hexdigest(),
                        n_shortened,
                        has_masks,
                    )
        self.blocks = tuple(blocks)

    def until(self, subject: Subject) -> Excerpt:
        """Up to the end of a turn, or to the moment a call was made, with nothing that came after."""
        return Excerpt(self, subject, *(self._last if isinstance(subject, Session) else self._stops[id(subject)]))

    def capped(self, cap: int, keep: frozenset[int]) -> "Transcript":
        if (cap, keep) not in self._capped:
            self._capped[cap, keep] = Transcript(self._pieces, cap, keep)
        return self._capped[cap, keep]


_latest: tuple[Session | None, dict[Hashable, Transcript]] = (None, {})


def remembered(session: Session, kind: Hashable, pieces: Callable[[], Iterable[Piece]]) -> Transcript:
    """All of a session's judges run one after the other, so remembering the latest session is enough."""
    global _latest
    known, transcripts = _latest
    if known is not session:
        _latest = (session, transcripts := {})
    if kind not in transcripts:
        transcripts[kind] = Transcript(list(pieces()))
    return transcripts[kind]


def transcript_of(session: Session, pictures: tuple[Picture, ...] | None = None) -> Transcript:
    """With `pictures`, those follow the first message, and the trace's own are shown. Without, none is."""
    return remembered(session, pictures, lambda: _Layout(session, pictures).pieces)


def render(session: Session, until: Turn | ToolCall | None = None) -> str:
    return "".join(map(str, transcript_of(session).until(until or session).blocks))


def tag(name: str, text: str | None, /, **attributes: object) -> str:
    shown = "".join([_attribute(key, str(value)) for key, value in attributes.items() if value is not None])
    return _tag(name, text, shown)


def _tag(name: str, text: str | None, attributes: str = "") -> str:
    if text is None:
        return f"<{name}{attributes}/>"
    if "&" in text or "<" in text or ">" in text:  # which is far quicker than replacing nothing
        text = escape(text, quote=False)
    return f"<{name}{attributes}>{text}</{name}>"


@lru_cache(maxsize=1024)  # mostly the names of a few agents and tools
def _attribute(key: str, value: str | None) -> str:
    return "" if value is None else f' {key}="{escape(value)}"'


def _result(result: _Result, limit: int | None) -> str:
    name, text, seq = result
    if limit is None:
        return _tag(name, text, f' call="{seq}"')
    # The mark is a tag, so a tool cannot forge it.
    start, end = (escape(part, quote=False) for part in (text[: limit - limit // 4], text[-(limit // 4) :]))
    return f'<{name} call="{seq}">{start}{tag("omitted", None, characters=len(text) - limit)}{end}</{name}>'


def _json(value: object) -> str | None:
    return None if value is None else msgspec.json.encode(value).decode()


class _Layout:
    """The pieces of one session, in order."""

    def __init__(self, session: Session, pictures: tuple[Picture, ...] | None) -> None:
        self.pieces: list[Piece] = ["<transcript>"]
        self._shows_pictures = pictures is not None
        self._told: dict[tuple[str | None, ...], object] = {}  # what the judge already knows of each agent
        for place, turn in enumerate(session.turns):
            self._turn(turn, () if place else pictures or ())

    def _turn(self, turn: Turn, pictures: tuple[Picture, ...]) -> None:
        add = self.pieces.append
        if turn.agents:
            self._introduce(turn.agents[0])
        add(f'<turn number="{turn.index}">\n{_tag("user", turn.input)}')
        if turn.images or pictures:
            own = (picture(image.data or b"") if self._shows_pictures else None for image in turn.images)
            for shown in (*own, *pictures):
                self.pieces += ("<image>", shown, "</image>") if shown else ("<image/>",)
        introduced = {0}
        for call, finished in _in_time_order(turn.tool_calls):
            if not finished:
                self._call(call, turn, introduced)
                continue
            name = "tool_result" if call.error is None else "tool_error"
            text = call.result if call.result is not None else call.error
            add(tag(name, None, call=call.seq) if text is None else _Result(name, text, call.seq))
        if len(turn.agents) > 1:
            self._sub_agents(turn, introduced)
        if turn.error:
            add(_tag("agent_error", turn.error))
        add("</turn>" if turn.silent else f"{_tag('agent_answer', turn.output)}\n</turn>")
        add(turn)

    def _call(self, call: ToolCall, turn: Turn, introduced: set[int]) -> None:
        if call.agent_run < len(turn.agents):
            run = turn.agents[call.agent_run]
            if call.agent_run not in introduced:
                introduced.add(call.agent_run)
                self._task(run, turn)
            for tool in run.tools:
                if tool.name == call.name:
                    self._define(run, tool)
        attributes = f' call="{call.seq}"{_attribute("name", call.name)}{_attribute("agent", call.agent)}'
        self.pieces += (_tag("tool_call", _json(call.arguments), attributes), call)

    def _sub_agents(self, turn: Turn, introduced: set[int]) -> None:
        """A trace does not say when one answered, so that comes last, where no judge of a call can see it."""
        results = {call.result.strip() for call in turn.tool_calls if call.result}
        for place, run in enumerate(turn.sub_agents, 1):
            if place not in introduced:
                self._task(run, turn)
            if run.error or (run.output and run.output.strip() not in results):
                name = "sub_agent_error" if run.error else "sub_agent_answer"
                self.pieces.append(tag(name, run.error or run.output, agent=run.name))

    def _task(self, run: AgentRun, turn: Turn) -> None:
        self._introduce(run)
        sender = turn.agents[run.parent].name if run.parent else None
        self.pieces.append(tag("sub_agent_task", run.input, agent=run.name, sender=sender))

    def _introduce(self, run: AgentRun) -> None:
        if not self._is_news((run.name, "all"), (run.system_prompt, run.tools)):
            return
        agent = _attribute("agent", run.name)
        if self._is_news((run.name, "prompt"), run.system_prompt):
            self.pieces.append(_tag("system_prompt", run.system_prompt, agent))
        if run.tools and self._is_news((run.name, "tools"), names := ", ".join([tool.name for tool in run.tools])):
            self.pieces.append(_tag("available_tools", names, agent))
        # Some traces describe only the tools that were called. Showing those first would give the choice away.
        if all(tool.description for tool in run.tools):
            for tool in run.tools:
                self._define(run, tool)

    def _define(self, run: AgentRun, tool: ToolDefinition) -> None:
        if (tool.description or tool.parameters) and self._is_news((run.name, "tool", tool.name), tool):
            text = "\n".join(filter(None, [tool.description, _json(tool.parameters)]))
            attributes = _attribute("name", tool.name) + _attribute("agent", run.name)
            self.pieces.append(_tag("tool_definition", text, attributes))

    def _is_news(self, about: tuple[str | None, ...], value: object) -> bool:
        if value is None or self._told.get(about) == value:
            return False
        self._told[about] = value
        return True


def _in_time_order(calls: list[ToolCall]) -> list[tuple[ToolCall, bool]]:
    """Each call's start and end, so that the result of a call still running is not shown before a later call."""
    events: list[tuple[datetime, int, int, bool]] = []
    for place, call in enumerate(calls):
        start = call.start_time
        end = start + _MILLISECOND * call.duration_ms if call.duration_ms else start
        # At one instant: earlier calls end, then calls start, then those that took no time end.
        events += (start, 1, place, False), (end, 0 if end > start else 2, place, True)
    events.sort()
    return [(calls[place], finished) for _, _, place, finished in events]
