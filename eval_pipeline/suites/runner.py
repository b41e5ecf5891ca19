"""Runs trials side by side. This is the one place that catches what a target or its set-up raises."""

import asyncio
import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from eval_pipeline.cases.case import Case
from eval_pipeline.errors import IncompleteError, InputError
from eval_pipeline.lake.store import Store
from eval_pipeline.prices import Price
from eval_pipeline.retry import TransientError
from eval_pipeline.suites import recording
from eval_pipeline.suites.extension import Extension
from eval_pipeline.suites.failures import AgentFailedError, NotRunError
from eval_pipeline.suites.folders import save_folder
from eval_pipeline.suites.journal import Finished
from eval_pipeline.suites.settings import SuiteSettings
from eval_pipeline.suites.targets.base import Target
from eval_pipeline.suites.targets.python import UserFunction
from eval_pipeline.suites.threads import Threads, call
from eval_pipeline.suites.trial import Driver, Trial
from eval_pipeline.user_code import describe
from eval_pipeline.values import snapshot, storable

# After this many trials in a row have used up their retries, the provider is down, and the rest can wait.
MAX_OUTAGES = 20


@dataclass
class Runner:
    run: str
    settings: SuiteSettings
    target: Target
    store: Store
    extensions: Sequence[Extension]
    functions: dict[str, UserFunction]  # setup, state and teardown
    driver: Driver | None
    prices: Mapping[str, Price] = field(default_factory=dict)
    stopped: str | None = field(default=None, init=False)  # why the remaining trials were not started
    _outages: int = field(default=0, init=False)

    async def run_all(self, todo: Iterable[tuple[Case, int]], keep: Callable[[Finished], None]) -> None:
        """Hands each trial to `keep` as it ends. An InputError stops the run, once those in flight have ended."""
        asyncio.get_running_loop().set_default_executor(Threads())
        waiting = iter(todo)
        refusals: list[InputError] = []

        async def work() -> None:
            while not refusals and not self.stopped and (job := next(waiting, None)):
                try:
                    # A task of its own, so that no context variable outlives its trial.
                    await asyncio.create_task(self._trial(*job, keep))
                except InputError as refusal:
                    refusals.append(refusal)
                except IncompleteError as error:
                    self.stopped = str(error)

        async with AsyncExitStack() as opened:
            await opened.enter_async_context(self.target)
            opened.enter_context(recording.listening())  # after the target, which may import a tracer
            for each in self.extensions:
                await opened.enter_async_context(each)
            await asyncio.gather(
                *(work() for _ in range(1 if self.target.one_at_a_time else self.settings.concurrency))
            )
        if refusals:
            raise refusals[0]

    async def _trial(self, case: Case, number: int, keep: Callable[[Finished], None]) -> None:
        """After an outage the whole trial starts again, since its target may be half way through something."""
        lost: dict[str, Any] = {}
        for attempt in range(1, self.settings.retries + 2):
            trial = Trial(self.target, _own_copy(case), self.run, number, self.settings.timeout)
            try:
                failure, state = await self._attempt(trial)
                if isinstance(failure, InputError | IncompleteError):
                    raise failure
                if trial.has_turns and not isinstance(failure, AgentFailedError | None):
                    used = trial.session(self.prices)
                    tokens = (used.input_tokens or 0) + (used.output_tokens or 0)
                    add_lost(lost, {"lost_tokens": tokens, "lost_cost_usd": used.cost_usd})
                if not isinstance(failure, TransientError) or attempt > self.settings.retries or self.stopped:
                    finished = self._finished(trial, attempt, failure, state)
                    finished.row |= lost
                    keep(finished)
                    break
            finally:
                trial.close()
            await asyncio.sleep(failure.wait(attempt))
        self._outages = self._outages + 1 if isinstance(failure, TransientError) else 0
        if self._outages >= MAX_OUTAGES:
            self.stopped = f"{self._outages} trials in a row met an outage: {failure}"

    async def _attempt(self, trial: Trial) -> tuple[Exception | None, Any]:
        """What went wrong, if anything, and the final state."""
        failure: Exception | None = None
        state, stage = None, "Set-up"
        try:
            trial.driver = self.driver or trial.driver
            for extension in self.extensions:
                await extension.prepare(trial)
            await self._call("setup", trial)
            stage = "The conversation's driver"
            try:
                await trial.driver(trial)
            except Exception:
                if trial.failure is None:
                    raise
            failure = trial.failure
            stage = "Reading the state"
            if failure is None and not trial.has_turns:
                failure = NotRunError("The target was sent no message.")
            elif failure is None or isinstance(failure, AgentFailedError):
                state = await self._call("state", trial) if "state" in self.functions else trial.final_state()
                state = None if state is None else snapshot(state)
        except (Exception, SystemExit) as error:
            failure = failure or _not_the_agents(stage, error)
        finally:
            try:
                try:
                    await self._call("teardown", trial)
                finally:
                    await self.target.end(trial)
                for extension in self.extensions:
                    await extension.finish(trial, failure)
                if trial.has_folder and (failure is None or isinstance(failure, AgentFailedError)):
                    await call(save_folder, self.store, trial.session_id, trial.folder)
            except (Exception, SystemExit) as error:
                # A failed trial stays failed, even if it left nothing to tear down.
                failure = error if isinstance(error, InputError) else failure or _not_the_agents("Tear-down", error)
        return failure, state

    async def _call(self, name: str, trial: Trial) -> Any:
        if function := self.functions.get(name):
            async with asyncio.timeout(max(self.settings.timeout, 60)):
                return await function(trial.case, trial)
        return None

    def _finished(self, trial: Trial, attempts: int, failure: Exception | None, state: Any) -> Finished:
        row: dict[str, Any] = {"case_name": trial.case.name, "trial": trial.number}
        spans = []
        if failure is None or isinstance(failure, AgentFailedError):
            spans = trial.spans(state, self.settings.agent_version)
            row["session_id"] = trial.session_id
        extra = {name: [each | row for each in rows] for name, rows in trial.rows.items()}
        if spans:
            row["ending"] = getattr(failure, "ending", "completed")
            row |= {"duration_ms": trial.seconds * 1000, "time_to_first_token_ms": trial.first_token_ms}
        else:  # with no session, no evaluator can turn the error into a score
            row["ending"] = "outage" if isinstance(failure, TransientError) else "not_run"
        row |= {"attempts": attempts, "error": failure and storable(str(failure))}
        return Finished(row, spans, extra)


def add_lost(row: dict[str, Any], earlier: Mapping[str, Any]) -> None:
    """Adds up what the attempts that left no session have spent."""
    for name in ("lost_tokens", "lost_cost_usd"):
        if earlier.get(name):
            row[name] = (row.get(name) or 0) + earlier[name]


def _own_copy(case: Case) -> Case:
    """So that a target which changes its case's data changes no other trial's."""
    if case.metadata or case.expected_state or case.turns or not isinstance(case.input, str):
        with suppress(TypeError):  # an object that cannot be copied
            return copy.deepcopy(case)
    return case


def _not_the_agents(stage: str, error: BaseException) -> Exception:
    if isinstance(error, InputError | IncompleteError | NotRunError | TransientError):
        return error
    return NotRunError(f"{stage} raised {describe(error)}")
