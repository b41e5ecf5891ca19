"""Finds sessions, the newest first. It reads a few days at a time, so the first ones come quickly from any lake."""

import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import date, datetime
from typing import NamedTuple

import msgspec

from eval_pipeline.errors import InputError
from eval_pipeline.lake import Lake
from eval_pipeline.lake.diagnosis_tables import scope_of
from eval_pipeline.lake.query import IN_DAYS, IN_IDS, Row, table_files
from eval_pipeline.lake.run_tables import TRIALS
from eval_pipeline.lake.runs import RunFiles
from eval_pipeline.lake.tables import SESSIONS, day_of
from eval_pipeline.viewer.selection import STATUSES, Selection

PAGE = 50
# Of the files of `sessions`. A search starts small, since the latest day often fills a page.
_FIRST_STEP_BYTES, _STEP_BYTES = 2**19, 2**22

_SESSIONS = """
select day, session_id, start_time, source, agent_version, input[:300] as input, n_turns, n_tool_calls, duration_ms,
       cost_usd, complete
from sessions where {conditions} order by day desc, start_time desc, session_id desc limit $limit
"""
_TEXT = f"""(
    session_id = $text or user_id = $text or session_id in (
        select session_id from turns
        where {IN_DAYS} and (regexp_matches(input, $text, 'il') or regexp_matches(output, $text, 'il'))))"""
_SCORES = f"""
select session_id, count(score) as n_scored,
       coalesce(list(distinct evaluator order by evaluator) filter (not passed), []) as failed,
       coalesce(list(distinct evaluator order by evaluator) filter (status not in ('scored', 'not_applicable')), [])
           as unscored,
       first(reason[:300] order by evaluator is distinct from $evaluator, evaluator, turn, seq) filter (not passed)
           as reason
from scores where {IN_DAYS} and session_id {IN_IDS} group by session_id
"""


class Place(NamedTuple):
    """Where a search goes on: on a day, and there after a session, if it has listed one."""

    day: date
    start_time: datetime | None = None
    session_id: str | None = None

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def parse(cls, text: str) -> "Place":
        try:
            return msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError:
            raise InputError("The link is damaged: its `after` is not a place in the list.") from None


class Found(NamedTuple):
    sessions: list[Row]
    more: Place | None  # None once every day has been searched


def search(
    lake: Lake, selection: Selection, after: Place | None = None, limit: int = PAGE, seconds: float = float("inf")
) -> Found:
    """Up to `limit` sessions. Once `seconds` have passed it stops short, and says where."""
    deadline = time.monotonic() + seconds
    found: list[Row] = []
    more = None
    for number, (first, last) in enumerate(_steps(lake, selection, after)):
        if number and time.monotonic() > deadline:
            more = Place(last)
            break
        found += _matches(lake, replace(selection, first=first, last=last), after, limit + 1 - len(found))
        if len(found) > limit:
            del found[limit:]
            more = Place(*(found[-1][name] for name in Place._fields))
            break
    return Found(_with_scores(lake, selection, found), more)


def recent_tools(lake: Lake, selection: Selection) -> list[str]:
    """Names to suggest, from the latest days."""
    for first, last in _steps(lake, selection, None):
        query = f"select distinct name from tool_calls where {IN_DAYS} order by name limit 500"
        return [row["name"] for row in Selection(first, last).rows(lake, query)]
    return []


def _steps(lake: Lake, selection: Selection, after: Place | None) -> Iterator[tuple[date, date]]:
    """Ranges of days, from the latest back."""
    first, last = selection.first or date.min, min(selection.last or date.max, after.day if after else date.max)
    sizes = {day_of(file.path): file.size for file in table_files(lake.store, SESSIONS, (first, last))}
    if selection.run:
        days = {trial["day"] for trial in RunFiles(lake.store, selection.run).read(TRIALS)}
        sizes = {day: size for day, size in sizes.items() if day in days}
    if selection.cluster:
        query = "select distinct day from cluster_sessions where cluster_id = $cluster"
        days = {row["day"] for row in selection.rows(lake, query)}
        sizes = {day: size for day, size in sizes.items() if day in days}
    step: list[date] = []
    room = _FIRST_STEP_BYTES
    for day in sorted(sizes, reverse=True):
        if step and sizes[day] > room:
            yield step[-1], step[0]
            step, room = [], _STEP_BYTES
        step.append(day)
        room -= sizes[day]
    if step:
        yield step[-1], step[0]


def _matches(lake: Lake, selection: Selection, after: Place | None, limit: int) -> list[Row]:
    conditions = [selection.where, "run = $run" if selection.run else "run is null"]
    if after and after.session_id is not None:
        conditions.append("(day < $day or (start_time, session_id) < ($start_time, $session_id))")
    if selection.evaluator or selection.status:
        rows = IN_DAYS + " and evaluator = $evaluator" * bool(selection.evaluator)
        if selection.status == "failed":  # the commonest search, which this spares grouping every session
            rows += " and not passed"
        having = STATUSES.get(selection.status or "", "true")
        conditions.append(f"session_id in (select session_id from scores where {rows} group by 1 having {having})")
    if selection.tool:
        conditions.append(f"session_id in (select session_id from tool_calls where {IN_DAYS} and name = $tool)")
    if selection.cluster:
        members = "select session_id from cluster_sessions where scope = $scope and cluster_id = $cluster"
        conditions.append(f"session_id in ({members})")
    if selection.text:
        conditions.append(_TEXT)
    query = _SESSIONS.format(conditions=" and ".join(conditions))
    return selection.rows(lake, query, limit=limit, scope=scope_of(selection.run), **after._asdict() if after else {})


def _with_scores(lake: Lake, selection: Selection, sessions: list[Row]) -> list[Row]:
    if not sessions:
        return []
    days = replace(selection, first=sessions[-1]["day"], last=sessions[0]["day"])
    ids = [row["session_id"] for row in sessions]
    scores = {row["session_id"]: row for row in days.rows(lake, _SCORES, ids)}
    none: Row = {"n_scored": 0, "failed": [], "unscored": [], "reason": None}
    return [row | scores.get(row["session_id"], none) for row in sessions]
