"""Langfuse both ways: our scores go back to it, and end users' feedback comes into `labels`."""

import logging
import re
from collections.abc import Collection, Sequence
from datetime import date
from typing import Any

import msgspec

from eval_pipeline.errors import IncompleteError
from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.lake import Lake
from eval_pipeline.lake.labels import write_labels
from eval_pipeline.lake.parquet import Snapshot, from_rows, replace
from eval_pipeline.lake.tables import TEXT, Table
from eval_pipeline.privacy.ids import split_reuse
from eval_pipeline.sources import langfuse_scores
from eval_pipeline.sources.http import Http
from eval_pipeline.sources.langfuse import Langfuse
from eval_pipeline.sources.langfuse_api import SCORE_ID_PREFIX, iso
from eval_pipeline.sources.langfuse_labels import read_labels
from eval_pipeline.sources.langfuse_scores import Score
from eval_pipeline.sources.remote import Remote
from eval_pipeline.sources.settings import LangfuseSettings
from eval_pipeline.stages.fetch_days import days_in_reach

log = logging.getLogger(__name__)

# What Langfuse has accepted, so that a rerun sends only what has changed.
_SENT = Table("_state/langfuse", {"id": TEXT, "name": TEXT, "digest": TEXT})
_MAX_COMMENT = 5000
_SCORES = """
select s.session_id, s.turn, s.seq, s.evaluator, s.evaluator_version, s.score, s.passed, s.label, s.reason,
       sessions.start_time, sessions.metadata, turns.trace_id, calls.span_id,
       traces.first_trace, traces.is_trace
from (from scores where day = $day and source = $source and run is null and status = 'scored') s
join (from sessions where day = $day) sessions using (session_id)
left join (select session_id, arg_min(trace_id, turn) as first_trace, bool_or(trace_id = session_id) as is_trace
           from turns where day = $day group by all) traces using (session_id)
left join (from turns where day = $day) turns on (turns.session_id, turns.turn) = (s.session_id, s.turn)
left join (from tool_calls where day = $day) calls on (calls.session_id, calls.seq) = (s.session_id, s.seq)
where list_contains($evaluators::varchar[], s.evaluator)
order by all
"""


def read_feedback(lake: Lake, source: Remote, days: Sequence[date], lookback_days: int) -> int:
    """Reads what was given on these days and in the lookback after them. Returns how many labels are new or changed."""
    assert isinstance(source.settings, LangfuseSettings)
    names = () if isinstance(source.settings.feedback, bool) else source.settings.feedback
    labels = list(read_labels(source, "feedback", min(days), days_in_reach(days, lookback_days)[-1], names))
    return write_labels(lake.store, source.name, labels)


def write_scores(lake: Lake, source: Remote, days: Sequence[date], evaluators: Collection[str]) -> int:
    """Makes Langfuse's copy of these days' scores match the lake's. Returns how many were sent."""
    with source.discreetly():
        assert isinstance(source.backend, Langfuse)
        http, n_sent, refused = source.backend.http, 0, list[str]()
        for day in days:  # a score that is refused does not hold up the others
            n_changed, causes = _write_day(lake, source, http, day, evaluators)
            n_sent += n_changed
            refused += causes
        if refused:
            raise IncompleteError(f"{http.name} did not take {len(refused):,} of {n_sent:,} scores: {refused[0]}.")
        return n_sent


def _write_day(lake: Lake, source: Remote, http: Http, day: date, evaluators: Collection[str]) -> tuple[int, list[str]]:
    """How many scores were sent, and the cause for each that was not taken."""
    path = f"{_SENT.folder(day)}/{source.name}-{fingerprint(http.url)}.parquet"
    with lake.store.lock([f"langfuse-{day}"]):
        rows = lake.rows(_SCORES, {"day": day, "source": source.name, "evaluators": list(evaluators)})
        scores = {score["id"]: score for score in map(_score, rows)}
        digests = {key: fingerprint(score, source.version) for key, score in scores.items()}
        before = {
            row["id"]: (row["name"], row["digest"]) for row in Snapshot.of(lake.store, _SENT, path).read().to_pylist()
        }
        sent, refused = dict(before), dict[str, str]()
        changed = [score for key, score in scores.items() if before.get(key) != (score["name"], digests[key])]
        # A day with no sessions left has expired from the lake, which is no reason to take its scores back.
        void = [key for key, (name, _) in before.items() if key not in scores and name in evaluators]
        if void and not lake.rows("select 1 from sessions where day = ? limit 1", [day]):
            void = []
        try:
            for batch in langfuse_scores.batches(changed):
                refused |= langfuse_scores.send(http, batch)
                sent |= {key: (each["name"], digests[key]) for each in batch if (key := each["id"]) not in refused}
            try:
                for key in void:
                    langfuse_scores.delete(http, key)
                    del sent[key]
            except IncompleteError as error:
                log.warning("Outdated scores of %s stay in Langfuse until the day is run again: %s", day, error)
        finally:
            if sent != before:
                replace(lake.store, _SENT, path, [from_rows(_SENT, [(key, *each) for key, each in sent.items()])])
    return len(changed), list(refused.values())


def _score(row: dict[str, Any]) -> Score:
    if row["trace_id"]:
        target = {"traceId": row["trace_id"]} | ({"observationId": row["span_id"]} if row["span_id"] else {})
    elif row["first_trace"] and (row["is_trace"] or row["session_id"].startswith("REDACTED_")):  # no id that it knows
        target = {"traceId": row["first_trace"]}
    else:  # Langfuse does not know the suffix of a reused id
        target = {"sessionId": split_reuse(row["session_id"])[0]}
    # The date is part of Langfuse's key, so a session that moves to another day gets new ids, and the old are deleted.
    key = fingerprint(row["evaluator"], row["session_id"], row["turn"], row["seq"], row["start_time"].date())
    facts = {
        name: row[name] for name in ("evaluator_version", "label", "passed", "turn", "seq") if row[name] is not None
    }
    more = {"comment": (row["reason"] or "")[:_MAX_COMMENT], "environment": _environment(row["metadata"])}
    return {
        "id": f"{SCORE_ID_PREFIX}{key}",
        "name": row["evaluator"],
        "timestamp": iso(row["start_time"]),
        "value": row["score"],
        "dataType": "NUMERIC",
        "metadata": facts,
        **target,
        **{name: value for name, value in more.items() if value},
    }


def _environment(metadata: str | None) -> str | None:
    """Langfuse shows a score only under its own environment, and refuses names that it keeps for itself."""
    name = msgspec.json.decode(metadata or "{}").get("langfuse.environment")
    return name if isinstance(name, str) and re.fullmatch(r"(?!langfuse)[a-z0-9_-]+", name) else None
