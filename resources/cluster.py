"""Workers on other machines. Each round of shares is a Dagster run of its own, whose steps go through Celery."""

import logging
import os
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

import dagster as dg
import msgspec
from celery import Celery, signals
from celery.exceptions import WorkerLostError
from dagster_celery import celery_executor
from dagster_celery.make_app import make_app
from dagster_celery.tasks import create_task
from kombu.exceptions import OperationalError
from redis import RedisError

from eval_pipeline.config import Config
from eval_pipeline.errors import IncompleteError, InputError
from eval_pipeline.fan_out.shares import Counts, Share
from eval_pipeline.resources.instance import (
    BROKER_VARIABLE,
    CONFIG_VARIABLE,
    export_addresses,
    require_shared_lake,
    shared_instance,
)
from eval_pipeline.worker import work

log = logging.getLogger(__name__)

ANSWER_SECONDS = 2.0  # for workers to say that they are there
LOST_AFTER_SECONDS = 30.0  # without a worker that owns to a step

_UNREACHABLE = (OperationalError, RedisError, OSError)
_CELERY = {
    "worker_disable_prefetch": True,  # or a busy worker would hold back a share from an idle one
    "worker_max_tasks_per_child": 1,  # each share imports the user's code afresh, and gives its memory back
    "broker_connection_retry_on_startup": True,
    "broker_connection_max_retries": None,
    "broker_transport_options": {"max_retries": 3, "socket_connect_timeout": 10},
    "result_backend_always_retry": True,
    "result_backend_max_retries": 30,
}
_RUN_CONFIG = {
    # Named and not given, as Dagster stores a run's configuration.
    "execution": {
        "config": {key: {"env": BROKER_VARIABLE} for key in ("broker", "backend")} | {"config_source": _CELERY}
    },
    "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
}


@dg.op(config_schema=str, out=dg.Out(dg.Nothing))
def share(context: dg.OpExecutionContext) -> None:
    """One stage's work on a range of days."""
    if context.run.is_finished:  # it was given up while it waited in the queue
        return
    try:
        context.add_output_metadata({"counts": dict(work(os.environ.get(CONFIG_VARIABLE), context.op_config))})
    except InputError as error:
        raise dg.Failure(str(error), metadata={"refused": str(error)}) from None


def shares_job(n_shares: int) -> dg.JobDefinition:
    @dg.job(executor_def=celery_executor)
    def work_on_days() -> None:
        """The part of a backfill that workers do."""
        for number in range(n_shares):
            share.alias(f"share_{number}")()

    return work_on_days


def _connect(config: Config) -> Celery:
    export_addresses(config)
    address = os.environ[BROKER_VARIABLE]
    app: Celery = make_app({"broker": address, "backend": address, "config_source": _CELERY})
    return app


def serve(config: Config, n_processes: int) -> None:
    """Takes shares until it is stopped."""
    app = _connect(config)
    create_task(app)
    os.environ[CONFIG_VARIABLE] = str(config.path)
    options = [f"--concurrency={n_processes}", f"--hostname={os.getpid()}@%h", "--without-gossip", "--without-mingle"]
    app.worker_main(["--quiet", "worker", "--loglevel=warning", *options])


class Cluster:
    """The days of a worker that dies go to the others in the next round."""

    is_remote, rounds = True, 5

    def __init__(self, config: Config, run_id: str | None) -> None:
        self._config, self._run_id = config, run_id

    def count(self, most: int) -> int:
        require_shared_lake(self._config)
        try:
            with _connect(self._config) as app:
                inspect = app.control.inspect
                pools = inspect(timeout=ANSWER_SECONDS).stats() or inspect(timeout=3 * ANSWER_SECONDS).stats() or {}
                busy = (pools and inspect(timeout=ANSWER_SECONDS, limit=len(pools)).active()) or {}
        except _UNREACHABLE as error:
            raise IncompleteError(f"Cannot reach the cluster's broker: {error}") from None
        free: int = sum(each["pool"]["max-concurrency"] - len(busy.get(name, ())) for name, each in pools.items())
        if free <= 0:
            log.warning("No worker is free, so this machine does the work. Start one with: eval-pipeline worker")
        return max(min(free, most), 0)

    def run(self, shares: Sequence[Share], do: Callable[[Share], Counts]) -> list[Counts | None]:
        steps = {f"share_{number}": each for number, each in enumerate(shares)}
        counts: dict[str | None, Counts] = {}
        for event in self._execute(steps):
            if event.is_successful_output:
                counts[event.step_key] = Counts(event.step_output_data.metadata["counts"].value)  # type: ignore[arg-type]
            elif event.is_step_failure:
                failure = event.step_failure_data.user_failure_data
                if failure and "refused" in failure.metadata:
                    raise InputError(str(failure.metadata["refused"].value))
        for name, each in steps.items():
            if name not in counts:
                log.warning(
                    "A worker did not finish %s to %s, so the rest is done again. Dagster's history has the cause.",
                    *(each.days[0], each.days[-1]),
                )
        return [counts.get(name) for name in steps]

    def _execute(self, steps: dict[str, Share]) -> Sequence[dg.DagsterEvent]:
        warnings.filterwarnings("ignore", "Task name 'execute_plan' is already")  # Dagster declares it for each step
        job = dg.build_reconstructable_job(__name__, shares_job.__name__, (len(steps),))
        ops = {name: {"config": msgspec.json.encode(each).decode()} for name, each in steps.items()}
        tags = {"eval_pipeline/stage": steps["share_0"].stage, "eval_pipeline/for_run": self._run_id or ""}
        with shared_instance(self._config) as instance, _connect(self._config) as app, ThreadPoolExecutor(1) as thread:
            tasks = _Tasks(app, thread.submit(threading.get_ident).result())
            running = thread.submit(dg.execute_job, job, instance, run_config=_RUN_CONFIG | {"ops": ops}, tags=tags)
            tasks.watch(running)
            return running.result().all_events


class _Tasks:
    """The Celery tasks that one thread sends. Dagster would wait for ever for one whose machine has died."""

    def __init__(self, app: Celery, sender: int) -> None:
        self._app, self._sender = app, sender
        self._seen: dict[str, float] = {}
        signals.after_task_publish.connect(self._sent)  # Celery holds it weakly

    def _sent(self, headers: dict[str, Any], **_: object) -> None:
        if threading.get_ident() == self._sender:
            self._seen[headers["id"]] = time.monotonic()

    def watch(self, running: Future[Any]) -> None:
        try:
            while not wait([running], LOST_AFTER_SECONDS / 6).done:
                with suppress(*_UNREACHABLE):  # the run itself ends if that lasts
                    self._look()
        finally:
            while not running.done():  # on Ctrl-C
                with suppress(*_UNREACHABLE):
                    self._give_up(self._open())
                wait([running], 0.5)

    def _open(self) -> list[str]:
        return [task for task in list(self._seen) if not self._app.AsyncResult(task).ready()]

    def _look(self) -> None:
        replies = self._app.control.inspect(timeout=ANSWER_SECONDS).query_task(*self._open()) or {}
        now = time.monotonic()
        self._seen.update({task: now for held in replies.values() for task in held})
        self._give_up([task for task in self._open() if now - self._seen[task] > LOST_AFTER_SECONDS])

    def _give_up(self, tasks: Sequence[str]) -> None:
        for task in tasks:
            self._app.control.revoke(task, terminate=True, signal="SIGINT")
            self._app.backend.mark_as_failure(task, WorkerLostError("Its worker is gone, or the run was stopped."))
