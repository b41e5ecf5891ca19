"""Stores another harness' results as a run, on the same road as our own trials."""

import logging
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from eval_pipeline.analysis.results import IMPORTED
from eval_pipeline.cases.case import Case
from eval_pipeline.config import Config
from eval_pipeline.errors import InputError
from eval_pipeline.evaluators.base import Evaluator
from eval_pipeline.evaluators.score import Score, unknown
from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.lake.run_tables import RUNS, TRIALS
from eval_pipeline.lake.runs import RunFiles
from eval_pipeline.migration.trial_files import Attempt, Results, read_results
from eval_pipeline.tabular import Sheet
from eval_pipeline.times import to_datetime, to_ns
from eval_pipeline.traces.chat import chat_spans
from eval_pipeline.traces.session import CASE, RUN, TRIAL, Session
from eval_pipeline.traces.span import Span

log = logging.getLogger(__name__)
SOURCE = "trials"
_ROUNDING = 1e-6  # what tau-bench allows a reward of 1


def import_trials(
    config: Config,
    source: Path | Sheet,
    name: str,
    *,
    suite: str | None = None,
    agent_version: str | None = None,
    pass_at: float = 1.0,
    columns: Mapping[str, str | None] = {},
) -> None:
    """The same results again change nothing. Other results under a name that is taken are refused."""
    if not 0 <= pass_at <= 1:
        raise InputError("The reward that passes should be from 0 to 1.")
    files = RunFiles(config.open_lake().store, name)
    results = read_results(source, {key: column for key, column in columns.items() if column})
    version = agent_version or results.agent_version
    try:
        facts = [vars(attempt) | {"location": None} for attempt in results.attempts]
        content = fingerprint(facts, results.cases, pass_at, version)
    except (UnicodeError, RecursionError):
        raise InputError(f"{source.name} holds text that is not valid Unicode, or is nested too deeply.") from None
    cases = _cases(results)
    if partial := sum(
        each.passed is None and 0 < (each.reward or 0) < pass_at - _ROUNDING for each in results.attempts
    ):
        log.warning("%s of the rewards lie between 0 and %g, and count as failures. See --pass-at.", partial, pass_at)

    with files.lock():
        earlier = files.find()
        if earlier and (earlier["kind"], earlier["target_fingerprint"]) != (IMPORTED, content):
            raise InputError(f"The lake has a different run named '{name}'. Give this one another --name.")
        record: dict[str, Any] = (earlier or {"start_time": datetime.now(UTC)}) | {
            "suite": suite or name,
            "kind": IMPORTED,
            "agent_version": version,
            "target": Path(source.name).name,
            "target_fingerprint": content,
            "n_cases": len(cases),
            "trials_per_case": results.trials_per_case,
            "settings": "{}",
        }
        trials: list[dict[str, Any]] = []
        spans = []
        for position, attempt in enumerate(results.attempts):
            trial = _trial(attempt, pass_at) | {"suite": record["suite"], "case_digest": cases[attempt.case["name"]][1]}
            if attempt.messages:  # a millisecond apart, where the file has no times, to keep its order
                start = attempt.start_time or to_ns(record["start_time"]) + position * 10**6
                trial |= {"session_id": _session_id(name, attempt), "day": to_datetime(start).date()}
                spans += _spans(attempt, trial["session_id"], start, name, version)
            trials.append(trial)
        # The trials come last: until then a gate sees cases without scores, and is inconclusive.
        files.write_cases(case for case, _ in cases.values())
        files.write(RUNS, [record])
        if spans:
            _store_sessions(config, files, spans, trials, [case for case, _ in cases.values()])
        files.write(TRIALS, trials)
        files.write(RUNS, [record | {"end_time": record.get("end_time") or datetime.now(UTC)}])


def _cases(results: Results) -> dict[str, tuple[Case, str]]:
    """Each case and its digest. A trial that crashed may say less of its case than the others do."""
    fields: dict[str, dict[str, Any]] = {}
    for case in (*results.cases, *(attempt.case for attempt in results.attempts)):
        fields.setdefault(case["name"], {"input": None}).update((k, v) for k, v in case.items() if v is not None)
    return {case.name: (case, case.digest) for case in map(Case.model_validate, fields.values())}


def _trial(attempt: Attempt, pass_at: float) -> dict[str, Any]:
    row = {"case_name": attempt.case["name"], "trial": attempt.trial, "error": attempt.error}
    row |= {"cost_usd": attempt.cost_usd, "duration_ms": attempt.duration_ms}
    if attempt.reward is None:
        return row | {"status": "error", "error": attempt.error or "The file gives no reward."}
    passed = attempt.reward >= pass_at - _ROUNDING if attempt.passed is None else attempt.passed
    ending = "raised" if attempt.crashed else "completed"
    return row | {"status": "scored", "score": attempt.reward, "passed": passed, "ending": ending}


def _session_id(run: str, attempt: Attempt) -> str:
    """One that can be typed. The digest keeps apart the names that are the same once they are made plain."""
    name = attempt.case["name"]
    plain = re.sub(r"[^\w.]+", "-", name, flags=re.ASCII)[:40]
    return f"{run}-{plain}-{attempt.trial}-{fingerprint(run, name)[:8]}"


def _spans(attempt: Attempt, session_id: str, start: int, run: str, version: str | None) -> list[Span]:
    attributes = {RUN: run, CASE: attempt.case["name"], TRIAL: attempt.trial, "gen_ai.agent.version": version}
    try:
        return chat_spans(attempt.messages, session_id, start, attributes, system=attempt.system)
    except (ValueError, msgspec.EncodeError) as error:
        raise InputError(f"{attempt.location}: {error}.") from None


def _store_sessions(
    config: Config, files: RunFiles, spans: list[Span], trials: list[dict[str, Any]], cases: list[Case]
) -> None:
    """Maps the transcripts, scores each with its reward, and adds what the sessions tell to the trials."""
    from eval_pipeline.pipeline import Pipeline
    from eval_pipeline.stages.scorer import Scorer
    from eval_pipeline.stages.scores import score_days
    from eval_pipeline.stages.staging import store_spans

    by_session = {trial["session_id"]: trial for trial in trials if "session_id" in trial}

    def reward(session: Session) -> Score:
        trial = by_session[session.session_id]
        return Score(trial["score"], passed=trial["passed"]) if "score" in trial else unknown(trial["error"])

    days = sorted(store_spans(files.store, SOURCE, spans))
    pipeline = Pipeline(config)
    pipeline.build_sessions(days)
    evaluator = Evaluator(name="reward", version=IMPORTED, level="session", layer="output", check=reward, built_in=True)
    score_days(files.store, days, Scorer([evaluator], run=files.run, cases={case.name: case for case in cases}))
    query = (
        "select session_id, n_turns, n_tool_calls, input_tokens, output_tokens from sessions "
        "where run = ? and day between ? and ?"
    )
    for row in pipeline.lake.rows(query, [files.run, days[0], days[-1]]):
        by_session.get(row["session_id"], {}).update(row)
