"""A session laid out for reading: each turn's steps in order, and what was said of each."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import NamedTuple

from msgspec.json import decode
from msgspec.structs import replace

from eval_pipeline.errors import InputError
from eval_pipeline.lake import Lake
from eval_pipeline.lake.query import IN_DAYS, IN_IDS, Row
from eval_pipeline.lake.transcripts import Transcripts
from eval_pipeline.privacy.ids import pseudonym
from eval_pipeline.traces.session import AgentRun, Image, ModelCall, Session, ToolCall, Turn
from eval_pipeline.viewer.selection import Selection

Place = tuple[int | None, int | None]  # a turn and a call. Both are None for the whole session

_SCORES = f"""
select session_id, turn, seq, evaluator, status, score, passed, label, reason, judge_model from scores
where {IN_DAYS} and session_id {IN_IDS}
order by passed is not false, status = 'not_applicable', status = 'scored', evaluator, seq
"""
_DAY = "select day from sessions where session_id in ($id, $masked) limit 1"
_LABELS = f"from labels where session_id {IN_IDS} order by name, time"
_DIAGNOSES = f"""
from diagnoses where {IN_DAYS} and session_id {IN_IDS}
order by role is distinct from 'root', method != 'model', turn, seq
"""
_TRIALS = f"""
select session_id, passed, status, ending, error, definition
from (from trials where run = $run and session_id {IN_IDS})
join (select case_name, definition from cases where run = $run) using (case_name)
"""
# Only these kinds of image are shown, whatever type the trace claims. SVG, for one, is a document.
_SIGNATURES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif", b"RIFF": "webp"}
_MILLISECOND = timedelta(milliseconds=1)


class Step(NamedTuple):
    """A tool call, or the start of a sub-agent."""

    depth: int
    call: ToolCall | None = None
    agent: AgentRun | None = None


class Bar(NamedTuple):
    """A call on a turn's timeline. Its place and width are shares of the turn."""

    kind: str
    name: str
    left: float
    width: float
    call: ToolCall | ModelCall


@dataclass
class Transcript:
    session: Session
    scores: dict[Place, list[Row]] = field(default_factory=dict)
    labels: dict[Place, list[Row]] = field(default_factory=dict)
    diagnoses: list[Row] = field(default_factory=list)
    trial: Row | None = None

    @property
    def day(self) -> date:
        return self.session.start_time.date()

    @property
    def failures(self) -> dict[str, Row]:
        """Each evaluator that failed, with its first such score."""
        found: dict[str, Row] = {}
        for row in self._in_order:
            if row["passed"] is False:
                found.setdefault(row["evaluator"], row)
        return found

    @property
    def to_label(self) -> Row | None:
        """The first score that failed, or else the first."""
        scored = (row for row in self._in_order if row["status"] == "scored")
        return min(scored, key=lambda row: row["passed"], default=None)

    @property
    def _in_order(self) -> list[Row]:
        places = sorted(self.scores, key=lambda place: [-1 if each is None else each for each in place])
        return [row for place in places for row in self.scores[place]]

    @property
    def failing_turns(self) -> set[int | None]:
        return {turn for (turn, _), rows in self.scores.items() if any(row["passed"] is False for row in rows)}

    @property
    def expected(self) -> Row:
        """What a trial's case asks for."""
        case: Row = decode(self.trial["definition"]) if self.trial else {}
        return {key: value for key, value in case.items() if key.startswith(("expected_", "forbidden_"))}

    @property
    def faults(self) -> list[Row]:
        """Those that were injected. They come from a span, so their shape is not certain."""
        given = self.session.simulation.get("faults")
        return [each for each in given if isinstance(each, dict)] if isinstance(given, list) else []

    @property
    def ending(self) -> str | None:
        """How a simulated user ended the conversation."""
        user = self.session.simulation.get("user")
        return str(user.get("ending")).replace("_", " ") if isinstance(user, dict) else None

    def turns(self, limit: int | None) -> list[Turn]:
        """Where not all fit: the first, the last, and those that failed, before the others."""
        turns, failing = self.session.turns, self.failing_turns
        ranked = sorted(turns, key=lambda turn: (0 < turn.index < turns[-1].index, turn.index not in failing))
        return sorted(ranked[:limit], key=lambda turn: turn.index)


def find_session(lake: Lake, session_id: str, day: date | None = None) -> Session:
    """`day` saves looking through every day. A session that has moved since is found all the same."""
    ids = [session_id, pseudonym(session_id)]
    if day and (session := next(Transcripts(lake.store, day).read(ids), None)):
        return session
    for row in Selection().rows(lake, _DAY, id=ids[0], masked=ids[1]):
        if session := next(Transcripts(lake.store, row["day"]).read(ids), None):
            return session
    raise InputError(f"The lake has no session '{session_id}'.")


def read_transcripts(lake: Lake, sessions: Sequence[Session]) -> list[Transcript]:
    """The sessions are all of production, or all of one run."""
    if not sessions:
        return []
    days = [session.start_time.date() for session in sessions]
    selection = Selection(min(days), max(days), run=sessions[0].run)
    found = {session.session_id: Transcript(session) for session in sessions}
    for row in selection.rows(lake, _SCORES, ids=list(found)):
        found[row["session_id"]].scores.setdefault(_place(row), []).append(row)
    for row in selection.rows(lake, _LABELS, ids=list(found)):
        found[row["session_id"]].labels.setdefault(_place(row), []).append(row)
    for row in selection.rows(lake, _DIAGNOSES, ids=list(found)):
        found[row["session_id"]].diagnoses.append(row)
    for row in selection.rows(lake, _TRIALS, ids=list(found)) if selection.run else ():
        found[row["session_id"]].trial = row
    return list(found.values())


def read_transcript(lake: Lake, session_id: str, day: date | None = None) -> Transcript:
    return read_transcripts(lake, [find_session(lake, session_id, day)])[0]


def until(session: Session, turn: int | None, seq: int | None) -> Session:
    """As it stood at a turn's answer, or at the moment of a call, which is what a judge of that is shown."""
    if turn is None:
        return session
    *earlier, last = session.turns[: turn + 1]
    if seq is not None:
        calls = [replace(each, result=None, error=None) if each.seq == seq else each for each in last.tool_calls]
        calls = [each for each in calls if each.seq <= seq]
        begun = last.agents[: max((each.agent_run for each in calls), default=0) + 1]
        agents = [replace(each, output=None, error=None) for each in begun]
        last = replace(last, tool_calls=calls, agents=agents, model_calls=[], output=None, error=None, duration_ms=None)
    return replace(session, turns=[*earlier, last], state=None)


def steps(turn: Turn) -> Iterator[Step]:
    """Each sub-agent comes before its first call, or that of a later one."""
    depths = [0]
    for run in turn.sub_agents:
        depths.append(1 + depths[run.parent if run.parent is not None and run.parent < len(depths) else 0])
    begun = 1
    for call in [*turn.tool_calls, None]:
        reached = len(turn.agents) if call is None else min(call.agent_run + 1, len(turn.agents))
        yield from (Step(depths[at], agent=turn.agents[at]) for at in range(begun, reached))
        begun = max(begun, reached)
        if call:
            yield Step(depths[min(call.agent_run, len(depths) - 1)], call)


def timeline(turn: Turn) -> list[Bar]:
    named: list[tuple[str, str, ToolCall | ModelCall]] = [
        *(("model", call.model or "model", call) for call in turn.model_calls),
        *(("tool", call.name, call) for call in turn.tool_calls),
    ]
    spans = [
        (kind, name, max((call.start_time - turn.start_time) / _MILLISECOND, 0), call.duration_ms, call)
        for kind, name, call in sorted(named, key=lambda each: each[2].start_time)
        if call.duration_ms is not None
    ]
    whole = max([turn.duration_ms or 0, *(start + took for _, _, start, took, _ in spans)])
    return [Bar(kind, name, start / whole, took / whole, call) for kind, name, start, took, call in spans if whole]


def picture(image: Image) -> str | None:
    """The image as an address that holds it, so that showing it loads nothing."""
    for signature, kind in _SIGNATURES.items():
        if image.data and image.data.startswith(signature):
            return f"data:image/{kind};base64,{base64.b64encode(image.data).decode()}"
    return None


def _place(row: Row) -> Place:
    return row["turn"], None if row["turn"] is None else row["seq"]  # with no turn, `seq` numbers assertions
