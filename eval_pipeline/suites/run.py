"""One run of a suite, in its three steps. They talk only through the lake, and each does only what is missing."""

import json
import logging
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eval_pipeline.analysis.results import IMPORTED
from eval_pipeline.cases.case import Case
from eval_pipeline.errors import InputError
from eval_pipeline.lake.run_tables import CASES, RUNS, TRIALS
from eval_pipeline.lake.runs import Row, RunFiles
from eval_pipeline.plain_text import plural, some
from eval_pipeline.progress import progress
from eval_pipeline.stages.garbage import rare_collections
from eval_pipeline.stages.scorer import Scorer
from eval_pipeline.stages.scores import score_days
from eval_pipeline.stages.upkeep import uphold
from eval_pipeline.suites import trial_rows
from eval_pipeline.suites.commands_ahead import run_commands
from eval_pipeline.suites.journal import Finished, Journal
from eval_pipeline.suites.preview import preview
from eval_pipeline.suites.remote_spans import await_spans
from eval_pipeline.suites.result import RunResult
from eval_pipeline.suites.runner import Runner, add_lost
from eval_pipeline.suites.target_inputs import FILE
from eval_pipeline.suites.threads import run_loop
from eval_pipeline.values import to_json

if TYPE_CHECKING:
    from eval_pipeline.suites.suite import Suite

log = logging.getLogger(__name__)

# The journal moves into the tables this often, which bounds its size, and what is lost with the whole machine.
_STORE_AFTER_SECONDS, _STORE_AFTER_BYTES = 60, 64 * 2**20


def new_name(suite: str, moment: datetime | None = None) -> str:
    return f"{suite}-{moment or datetime.now(UTC):%Y%m%d-%H%M%S-%f}"


class Run:
    suffix = ""  # to the suite's name, for a run of other cases than the suite's own
    result_type = RunResult

    def __init__(
        self,
        suite: "Suite",
        name: str | None = None,
        *,
        trials: int | None = None,
        limit: int | None = None,
        rescore: bool = False,
    ) -> None:
        for option, value in (("trials", trials), ("limit", limit)):
            if value is not None and not (isinstance(value, int) and 1 <= value <= 1_000_000):
                raise InputError(f"`{option}` should be a whole number from 1 up, not {value!r}.")
        if rescore and name is None:
            raise InputError("Name the run that is to be scored again, with --name.")
        self.suite, self.suite_name, self.rescore = suite, suite.name + self.suffix, rescore
        self.name = new_name(self.suite_name) if name is None else name
        self.lake = suite.pipeline.lake
        self.files = RunFiles(self.lake.store, self.name)
        self._trials, self._limit = trials or suite.settings.trials, limit
        self.n_run = 0
        self._result: RunResult | None = None

    @cached_property
    def cases(self) -> Sequence[Case]:
        """All the suite's, of which `limit` may run only the first."""
        return self.suite.cases

    @cached_property
    def _digests(self) -> dict[str, str]:
        return {case.name: case.digest for case in self.cases}

    @cached_property
    def _fingerprint(self) -> str:
        return self.suite.fingerprint

    @cached_property
    def _inputs(self) -> dict[str, str]:
        return self.suite.target_inputs()

    def check(self) -> Scorer:
        """Refuses whatever is wrong, before anything is written or any trial runs."""
        if self.rescore:
            return self._stored_scorer()
        fingerprint, record = self._fingerprint, self._own_record()
        if record:
            # A run that was cut short has not yet told the files that its agent writes from those that it reads.
            changed = [name for name in _changed(record, self._inputs) if record["end_time"] or FILE not in name]
            if record["target_fingerprint"] != fingerprint:
                changed = ["its settings, source, prompt files or `agent_version`"]
            if changed:
                raise InputError(
                    f"The run '{self.name}' was made with another target: {some(changed)} changed since. Give this "
                    "run a new name. To score the old trials again, add --rescore."
                )
        return self.suite.scorer(self.name, self.cases, max(self._trials, record["trials_per_case"] if record else 0))

    def plan(self) -> int:
        """Records the run and its cases. Returns the number of cases."""
        if not self.rescore:
            self.check()
            with self.files.lock():
                self._plan(Journal(self.lake.store, self.name))
        return int(self.files.record()["n_cases"])

    def execute(self) -> None:
        """Runs the trials that are missing, or that ended in an error."""
        if self.rescore:
            return
        self.check()  # before the lock, which would make the lake
        suite, journal = self.suite, Journal(self.lake.store, self.name)
        with self.files.lock():
            rows = self._plan(journal)
            todo = self.missing(rows)
            self._say_what_is_kept(rows)
            runner = Runner(
                self.name,
                suite.settings,
                suite.target,
                self.lake.store,
                suite.extensions,
                suite.functions,
                suite.driver,
                suite.config.prices,
            )
            try:
                with progress("Running trials", len(todo)) as advance:
                    run_loop(self._run(runner, todo, rows, journal, advance))
            finally:
                with rare_collections():
                    trial_rows.store_parts(self.files, journal.close())
                if todo:
                    self._note_written_files()
        if runner.stopped:
            log.warning("The run stopped early. %s Resume it with --name %s", runner.stopped, self.name)

    @rare_collections()
    def score(self) -> None:
        """Maps and scores the trials' sessions, and decides whether each trial passed."""
        suite, pipeline, self._result = self.suite, self.suite.pipeline, None
        self.files.record()  # a run that does not exist is refused before the lake is touched
        uphold(self.lake.store)  # first, so that the cases are masked as the answers will be
        with self.files.lock():
            trial_rows.store_parts(self.files, Journal(self.lake.store, self.name).close())
            record, rows = self.files.record(), self.files.read(TRIALS)
            scorer = self._stored_scorer()
            if days := trial_rows.days_of(rows):
                if isinstance(suite.settings.target, Mapping) and suite.settings.target.get("spans_from"):
                    await_spans(pipeline, suite.target, self.name, days)
                pipeline.build_sessions(days)
                run_commands(self.lake.store, days, scorer, suite.settings.concurrency)
                score_days(self.lake.store, days, scorer)
            names = [each.name for each in scorer.evaluators]
            version = trial_rows.grade(self.files, rows, suite.settings.passes, names)
            self.files.write(TRIALS, sorted(rows, key=lambda row: (row["case_name"], row["trial"])))
            record |= {
                "agent_version": record["agent_version"] or version,
                "settings": to_json(self.recorded_settings(scorer)),
            }
            self.files.write(RUNS, [record | {"end_time": record["end_time"] or datetime.now(UTC)}])
            for extension in suite.extensions:
                extension.summarise(self.files)

    def complete(self) -> RunResult:
        """All its steps, without Dagster."""
        self.execute()
        self.score()
        return self.result()

    def preview(self) -> dict[str, Any]:
        """What it would do and cost. Nothing is run, and nothing is written."""
        return preview(self)

    def result(self) -> RunResult:
        """For once it is scored. All who ask share one, so that the gate is worked out once."""
        if self._result is None:
            self._result = self.result_type(self.lake, self.name)
        return self._result

    def recorded_settings(self, scorer: Scorer) -> dict[str, Any]:
        """What `gate` and `compare` need to know of the suite."""
        settings = self.suite.settings
        return {
            "gate": settings.gate.model_dump(mode="json", exclude_unset=True),
            "passes": settings.passes.model_dump(mode="json", exclude_unset=True),
            "evaluators": [each.name for each in scorer.evaluators],
        }

    def _stored_scorer(self) -> Scorer:
        """The stored cases are masked as the stored answers are, so the two can be compared."""
        trials = self.files.record()["trials_per_case"]
        return self.suite.scorer(self.name, list(self.files.cases().values()), trials)

    def _own_record(self) -> Row | None:
        record = self.files.find()
        if record and (record["suite"] != self.suite_name or record["kind"] == IMPORTED):
            raise InputError(f"'{self.name}' is a run of '{record['suite']}'. Give this run another name.")
        return record

    def _say_what_is_kept(self, rows: list[Row]) -> None:
        """Not every change to an agent can be seen, so old trials never stand in for new ones unannounced."""
        if not (n_kept := sum(bool(row["session_id"]) for row in rows)):
            return
        record, target = self.files.record(), self.suite.target
        if changed := _changed(record, self._inputs):
            doubt = f"If it was not the agent that changed {some(changed)}"
        elif target.code or not target.remote:
            doubt = "If the agent's model, services or other data have changed"
        else:
            doubt = f"A new deployment of {target.description} cannot be seen from here. If there was one"
        log.warning(
            "Resuming '%s', begun on %s: it keeps %s. %s, use a new name.",
            *(self.name, f"{record['start_time']:%Y-%m-%d at %H:%M} UTC", plural(n_kept, "earlier trial"), doubt),
        )

    def _note_written_files(self) -> None:
        """What changed while the trials ran is the agent's own doing, and no longer tells one agent from another."""
        record = self.files.record()
        if written := _changed(record, self.suite.target_inputs()):
            inputs = json.loads(record["target_inputs"]) | dict.fromkeys(written)
            self.files.write(RUNS, [record | {"target_inputs": to_json(inputs)}])

    def _plan(self, journal: Journal) -> list[Row]:
        scorer, suite = self.check(), self.suite
        trial_rows.store_parts(self.files, journal.close())
        rows = trial_rows.keep_current(self.files, set(self._digests.values()))
        old = self.files.find() or {"start_time": datetime.now(UTC), "git_commit": _commit(suite.config.folder)}
        # Even those past `limit`, so that no gate takes a part of the suite for the whole.
        if [row["case_digest"] for row in self.files.read(CASES)] != list(self._digests.values()):
            self.files.write_cases(self.cases, self._digests)
        record = old | {
            "suite": self.suite_name,
            "kind": suite.settings.kind,
            "end_time": None if self.missing(rows) else old.get("end_time"),
            "agent_version": suite.settings.agent_version or old.get("agent_version"),
            "target": suite.target.description,
            "target_fingerprint": self._fingerprint,
            "target_inputs": old.get("target_inputs") or to_json(self._inputs),
            "n_cases": len(self.cases),
            "trials_per_case": max(self._trials, old.get("trials_per_case", 0)),
            "settings": to_json(self.recorded_settings(scorer)),
        }
        self.files.write(RUNS, [record])
        return rows

    def missing(self, rows: list[Row]) -> list[tuple[Case, int]]:
        """The trials to run. Every case's first comes before any second, so that a run cut short saw the most cases."""
        done = {(row["case_digest"], row["trial"]) for row in rows if row["session_id"]}
        chosen = [(case, self._digests[case.name]) for case in self.cases[: self._limit]]
        return [(case, n) for n in range(self._trials) for case, digest in chosen if (digest, n) not in done]

    async def _run(
        self,
        runner: Runner,
        todo: list[tuple[Case, int]],
        rows: list[Row],
        journal: Journal,
        advance: Callable[[float], None],
    ) -> None:
        redactor, stored_at = self.lake.store.redactor, time.monotonic()
        storing: list[Future[None]] = []
        errors = {(row["case_name"], row["trial"]): row for row in rows if not row["session_id"]}

        def keep(finished: Finished) -> None:
            nonlocal stored_at
            row = finished.row
            row |= {"suite": self.suite_name, "case_digest": self._digests[row["case_name"]]}
            row["status"] = "skipped" if finished.spans else "error"  # until it is scored
            add_lost(row, errors.get((row["case_name"], row["trial"]), {}))
            redactor.spans(finished.spans)
            row["error"] = row["error"] and redactor.text(row["error"])
            journal.add(Finished(row, finished.spans, finished.extra and redactor.value(finished.extra)))
            self.n_run += 1
            advance(1)
            due = journal.size > _STORE_AFTER_BYTES or time.monotonic() - stored_at > _STORE_AFTER_SECONDS
            if due and all(each.done() for each in storing):
                storing.append(writer.submit(trial_rows.store_parts, self.files, journal.close()))
                stored_at = time.monotonic()

        # If the writer fails, its parts stay in the journal, and the last attempt to store them says why.
        with ThreadPoolExecutor(1) as writer:
            await runner.run_all(todo, keep)


def _changed(record: Row, now: Mapping[str, str]) -> list[str]:
    """Of the target's inputs. Those that the agent itself changes are recorded as null."""
    then = json.loads(record["target_inputs"] or "{}")
    return sorted(name for name in then | dict(now) if then.get(name, "") not in (None, now.get(name, "")))


def _commit(folder: Path) -> str | None:
    """Ends in -dirty if a tracked file differs from it."""
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(
            command, cwd=folder, capture_output=True, text=True, timeout=10, check=True
        ).stdout.strip()
    return None
