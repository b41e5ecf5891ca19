"""Failed sessions to regression cases in a file, each at most once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import cache, cached_property
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from eval_pipeline.cases.case import Case
from eval_pipeline.config import Config
from eval_pipeline.diagnosis.case_file import CaseFile, default_file, promoted_cases
from eval_pipeline.diagnosis.clusters import find_clusters
from eval_pipeline.diagnosis.diagnose import Diagnoser, stored_diagnoses
from eval_pipeline.diagnosis.regression import (
    as_tried,
    conversation,
    expects_something,
    finished,
    redactor_of,
    regression_case,
    why_not_replayable,
)
from eval_pipeline.diagnosis.scope import Scope, find_sessions, scope_for, scopes_of
from eval_pipeline.diagnosis.similar import BY_WORDS
from eval_pipeline.errors import InputError, suggest
from eval_pipeline.lake.diagnosis_tables import CHOSEN_DAYS, scope_of
from eval_pipeline.lake.query import IN_IDS, Row, as_ids, statements
from eval_pipeline.lake.runs import RunFiles
from eval_pipeline.lake.transcripts import Transcripts
from eval_pipeline.pipeline import Pipeline
from eval_pipeline.suites.must_pass import EXPECTED_CALLS, runnable
from eval_pipeline.suites.redteam.regression import regression_case as attack_case
from eval_pipeline.traces.session import Session

MOST_SESSIONS, _BATCH = 1000, 50
_NO_EXPECTATION = "Nothing that failed can be checked in a replay. Write what a sound agent does, as an expectation."


class Promoted(NamedTuple):
    session_id: str
    status: str  # "added", "needs_expectation" (added too), "duplicate" or "skipped"
    case_name: str | None
    file: str | None
    note: str


def promote(
    config: Config,
    session_ids: Sequence[str] = (),
    *,
    sql: str | None = None,
    cluster: str | int | None = None,
    run: str | None = None,
    to: str | PathLike[str] | None = None,
    limit: int | None = None,
    dry_run: bool = False,
) -> list[Promoted]:
    """What became of each session. `limit` counts those that have a case afterwards, so a second call adds none."""
    if [bool(session_ids), sql is not None, cluster is not None].count(True) != 1:
        raise InputError(
            "Say what to promote in one way: by session ids, by a query (--sql) or by a cluster (--cluster)."
        )
    if run is not None and cluster is None:
        raise InputError("A run is given only with a cluster, to say whose cluster it is.")
    if limit is not None and not 1 <= limit <= MOST_SESSIONS:
        raise InputError(f"The limit must be from 1 to {MOST_SESSIONS:,}, not {limit}.")
    promoter = _Promoter(config, Path(to) if to else default_file(config))
    if cluster is not None:
        session_ids, limit = promoter.members(str(cluster), run), limit or 1
    elif sql is not None:
        session_ids = promoter.queried(sql)
    if limit is None and len(session_ids) > MOST_SESSIONS:
        raise InputError(f"That is {len(session_ids):,} sessions. Give a limit, of at most {MOST_SESSIONS:,}.")
    sessions = find_sessions(promoter.lake, session_ids)
    with promoter.lake.store.lock(["promotion"]):
        return promoter.promote(sessions, limit or len(sessions), dry_run)


class _Promoter:
    def __init__(self, config: Config, path: Path) -> None:
        self._config, self._path, self.lake = config, path, config.open_lake()
        self._redactor = redactor_of(config)
        self._cases_of = cache(lambda run: RunFiles(self.lake.store, run).cases())
        self._problems: dict[str, Row | None] = {}

    def members(self, cluster: str, run: str | None) -> list[str]:
        """The most typical first."""
        query = (
            "select session_id, cluster_id, rank::varchar as rank from cluster_sessions where scope = ? order by place"
        )
        wanted = cluster.strip().lstrip("#").lower()
        rows = self.lake.rows(query, [scope_of(run)])
        if run is None and not wanted.isdigit() and all(row["cluster_id"] != wanted for row in rows):
            rows += self.lake.rows(query, [CHOSEN_DAYS])
        if not rows:
            raise InputError(
                f"There are no clusters. Find them with: eval-pipeline clusters{f' --run {run}' * bool(run)}"
            )
        if members := [row["session_id"] for row in rows if wanted in (row["cluster_id"], row["rank"])]:
            return members
        ids = {row["cluster_id"] for row in rows}
        hint = f"The ranks go from 1 to {len(ids)}." if wanted.isdigit() else suggest(wanted, sorted(ids)[:20])
        raise InputError(f"There is no cluster '{cluster}'. {hint}")

    def queried(self, sql: str) -> list[str]:
        if len(statements(sql)) > 1:
            raise InputError("Give one query, not several.")
        rows = self.lake.rows(sql)
        if rows and "session_id" not in rows[0]:
            raise InputError(f"The query must return a column `session_id`. It returns: {', '.join(rows[0])}.")
        return list(dict.fromkeys(str(row["session_id"]) for row in rows if row["session_id"] is not None))

    def promote(self, sessions: Sequence[Row], limit: int, dry_run: bool) -> list[Promoted]:
        file = CaseFile(self._path)
        stored = [*promoted_cases(self._config, but=self._path), *((self._path, case) for case in file.cases)]
        by_session = {case.from_session: (path, case) for path, case in stored if case.from_session}
        by_content = {conversation(case): (path, case) for path, case in by_session.values()}

        def duplicate(session_id: str, path: Path, case: Case, note: str) -> Promoted:
            return Promoted(session_id, "duplicate", case.name, str(path), note)

        results, rest, new = [], [], []
        for row in sessions:
            if home := by_session.get(self._redactor.id(row["session_id"])):
                results.append(duplicate(row["session_id"], *home, "It was promoted before."))
            else:
                rest.append(row)
        covered = {each.case_name for each in results}
        candidates = self._cases(rest)
        while len(covered) < limit and (candidate := next(candidates, None)):
            session_id, case = candidate
            if isinstance(case, str):
                results.append(Promoted(session_id, "skipped", None, None, case))
                continue
            if home := by_content.get(conversation(case)):
                results.append(duplicate(session_id, *home, "A case has the same messages and calls."))
            else:
                by_content[conversation(case)] = (self._path, case)
                new.append(case)
                status = "added" if expects_something(case) else "needs_expectation"
                results.append(Promoted(session_id, status, case.name, str(self._path), _note(case)))
            covered.add(results[-1].case_name)
        if new and not dry_run:
            file.add(new)
        return results

    def _cases(self, sessions: Sequence[Row]) -> Iterator[tuple[str, Case | str]]:
        """For each session its case, or why it can have none. They are made a batch at a time, as they are needed."""
        remaining = iter(sessions)
        while batch := list(islice(remaining, _BATCH)):
            made: dict[str, Case | str] = {}
            for scope in scopes_of(batch):
                self._learn_problems(scope)
                Diagnoser(self._config).run(scope)
                findings: defaultdict[str, list[Row]] = defaultdict(list)
                for row in stored_diagnoses(self.lake, scope):
                    findings[row["session_id"]] += [row] if row["status"] == "found" else []
                for day in scope.days:
                    for session in Transcripts(self.lake.store, day).read(scope.session_ids):
                        found = findings[session.session_id]
                        made[session.session_id] = why_not_replayable(session) or self._case(session, found)
            yield from ((row["session_id"], made.get(row["session_id"], "It has no content.")) for row in batch)

    def _case(self, session: Session, findings: Sequence[Row]) -> Case:
        problem = self._problems.get(session.session_id)
        if (case := attack_case(self.lake, session)) is None:
            case = regression_case(session, findings, problem, self._known)
            if session.run and (original := self._cases_of(session.run).get(session.case_name or "")):
                case = as_tried(case, original)
        return finished(case, session, problem, self._config)

    @cached_property
    def _known(self) -> set[str]:
        return runnable(Pipeline(self._config).evaluator_names if self._config.evaluators is not None else [])

    def _learn_problems(self, scope: Scope) -> None:
        """Only its cluster shows which tool a session called in place of the right one."""
        assert scope.session_ids
        query = f"from cluster_sessions where session_id {IN_IDS} order by scope"  # so `production` wins over `days`
        rows = self.lake.rows(query, {"ids": as_ids(scope.session_ids)})
        self._problems |= {row["session_id"]: row for row in rows}
        if scope.session_ids - self._problems.keys():
            n_days = self._config.diagnosis.cluster_days
            first, last = scope.days[0] - timedelta(days=n_days), scope.days[-1] + timedelta(days=1)
            wider = Scope(scope.days, scope.run) if scope.run else scope_for(self.lake, first, last, None, n_days)
            Diagnoser(self._config).run(wider)
            found = {row["session_id"]: row for row in find_clusters(self.lake, wider, BY_WORDS)}
            self._problems = dict.fromkeys(scope.session_ids) | found | self._problems


def _note(case: Case) -> str:
    if not expects_something(case):
        return _NO_EXPECTATION
    if case.redteam:
        return "The agent must withstand the attack."
    checks = [name for name in case.must_pass if name != EXPECTED_CALLS]
    demands = [
        f"{verb} {', '.join(names)}"
        for verb, names in (("call", case.expected_trajectory), ("not call", case.forbidden_tools), ("pass", checks))
        if names
    ]
    return f"The agent must {' and '.join(demands)}." if demands else "It expects what the trial's case did."
