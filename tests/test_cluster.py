"""Backfills on real Celery workers, with Redis, Postgres and SeaweedFS. The judge is a scripted stand-in."""

import os
import signal
import threading
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import pytest
import sqlalchemy

import eval_pipeline
from eval_pipeline.config import load_config
from eval_pipeline.errors import IncompleteError
from eval_pipeline.fan_out import shares as fan_out
from eval_pipeline.resources import cluster, instance
from services.processes import free_port
from services.workers import workers
from support.bucket import S3Project, holding, new_lake
from support.engine import HONEST
from support.project import Project
from support.same_lake import Reader, content
from support.spans import turn
from support.stand_in_judge import verdict

FIRST, LAST, N_DAYS, N_A_DAY, IN_FLIGHT = "2026-12-01", "2026-12-04", 4, 10, 2
RANGE = ("--from", FIRST, "--to", LAST)
ADDRESSES = {"broker": "redis://127.0.0.1:1/0", "database": "postgresql://u:hunter2@127.0.0.1:1/db"}
SOURCE = "def read(window): return open(__file__.replace('export.py', 'traces/all.jsonl')).readlines()"
PRICES = {"stand-in": {"input": 3, "output": 15}}


@pytest.fixture(autouse=True)
def _own_environment():
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(scope="module")
def spans():
    """Each day's last session goes on after midnight."""
    found = []
    for day in range(1, N_DAYS + 1):
        for number in range(N_A_DAY):
            name = f"s-{day}-{number}"
            found += turn(name, session=name, at=f"2026-12-0{day}T23:{number:02}:00")
        found += turn("And then?", session=name, at=f"2026-12-0{day + 1}T00:10:00")
    return found


def set_up(project, spans, judge, **more):
    (project.folder / "export.py").write_text(SOURCE)
    settings = {"sources": {"app": {"type": "export:read"}}, "evaluators": ["no_tool_errors", HONEST]}
    project.configure(judge=judge, prices=PRICES, lookback_days=1, **settings | more).write("all.jsonl", spans)
    return project


@pytest.fixture
def shared(project, monkeypatch, s3_url, redis_url, postgres_url):
    """A project with its lake on S3, and its `cluster` section."""
    monkeypatch.setattr(fan_out, "WORTH_SECONDS", 1e-9)
    monkeypatch.setattr(cluster, "LOST_AFTER_SECONDS", 10)
    monkeypatch.setenv("BROKER", redis_url)
    with database(postgres_url) as connection:
        connection.exec_driver_sql("drop schema public cascade; create schema public")
    return S3Project(project.folder, new_lake(monkeypatch, s3_url)), {"broker": "${BROKER}", "database": postgres_url}


@contextmanager
def database(url):
    url = sqlalchemy.make_url(url).set(drivername="postgresql+psycopg2")
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).begin() as connection:
        yield connection


@pytest.mark.services
def test_two_workers_make_the_tables_of_one_process_although_one_is_killed(
    shared, spans, judge_server, tmp_path_factory, redis_url, postgres_url
):
    (project, section), judge = shared, judge_server.settings(concurrency=IN_FLIGHT)
    clean = set_up(Project(tmp_path_factory.mktemp("clean")), spans, judge, processes=1)
    eval_pipeline.backfill(FIRST, LAST, config=clean.folder / "evals.yaml")
    judge_server.requests.clear()

    def slowly_with_a_kill(prompt):
        # Two slow rounds, so that all before them is saved, and only they can be lost.
        if "s-1-" in prompt and (number := next(of_first_day)) > 4:
            time.sleep(3 if number <= 8 and not killed.is_set() else 0)
            if number == 7:
                started[0].kill()
                killed.set()
        elif "s-4-" in prompt:
            killed.wait(60)
        elif "s-3-" in prompt:
            time.sleep(1)
        return verdict("yes")

    of_first_day, killed, judge_server.script = iter(range(1, 999)), threading.Event(), slowly_with_a_kill
    with workers(set_up(project, spans, judge, cluster=section).folder, 2) as started, Reader(project.url, 2):
        result = project.cli("backfill", *RANGE, "--budget", 100)
    assert (result.code, "A worker did not finish" in result.err) == (0, True), result.err
    assert content(project.lake) == content(clean.lake)
    paid = Counter(judge_server.prompts)
    assert (len(paid), paid.total() - len(paid) <= 2 * IN_FLIGHT) == (N_DAYS * N_A_DAY, True)

    with database(postgres_url) as connection:
        tables = sqlalchemy.inspect(connection).get_table_names()
        stored = str([connection.exec_driver_sql(f'select * from "{name}"').all() for name in tables])
        query = "select value, status from runs join run_tags using (run_id) where key = 'eval_pipeline/stage'"
        rounds = connection.exec_driver_sql(f"{query} order by runs.id").all()
    assert rounds == [("fetch", "SUCCESS"), ("map", "SUCCESS"), ("score", "FAILURE"), ("score", "SUCCESS")]
    for password in (urlsplit(url).password for url in (redis_url, postgres_url)):
        assert password not in stored + result.err + Path(".dagster/dagster.yaml").read_text()
        assert not holding(project.lake.store, password)


@pytest.mark.services
def test_workers_share_a_budget_and_a_rate_and_stop_with_their_command(shared, spans, judge_server, monkeypatch):
    project, section = shared
    monkeypatch.setattr(fan_out, "WORTH_SECONDS", 4)  # only judging is worth handing out
    judge, times = judge_server.settings(requests_per_minute=120, max_tokens=100), []
    judge_server.script = lambda prompt: times.append(time.monotonic()) or verdict("yes", input=1000, cached=0)
    with workers(set_up(project, spans, judge, cluster=section).folder, 2):
        result = project.cli("backfill", *RANGE, "--budget", 0.06)
        assert (result.code, "budget of $0.06 has run out" in result.err) == (3, True), result.err
        assert 0.05 < len(times) * 0.0045 <= 0.06
        assert {"s-1-" in prompt for prompt in judge_server.prompts} == {True, False}
        assert times[-1] - times[0] > (len(times) - 3) * 0.5

        set_up(project, spans, judge | {"requests_per_minute": 999}, cluster=section)
        result = project.cli("backfill", *RANGE)
        assert (result.code, "A worker has another configuration" in result.err) == (2, True), result.err

        set_up(project, spans, judge, cluster=section)
        before, command = len(times), project.process("backfill", *RANGE)
        while len(times) == before and command.poll() is None:
            time.sleep(0.05)
        command.send_signal(signal.SIGINT)
        assert "Traceback" not in command.communicate(timeout=30)[1]
        time.sleep(2)
        stopped_at = len(times)
        time.sleep(2)
        assert len(times) == stopped_at < N_DAYS * N_A_DAY


@pytest.mark.services
def test_a_broker_that_refuses_is_an_error_and_one_without_workers_a_warning(project, monkeypatch, redis_url, caplog):
    def count(broker):
        project.configure(lake="s3://lakes/none", cluster=ADDRESSES | {"broker": broker})
        return cluster.Cluster(load_config(), None).count(2)

    for address in (f"127.0.0.1:{free_port()}", redis_url.partition("@")[2]):
        with pytest.raises(IncompleteError, match="Cannot reach the cluster's broker") as raised:
            count(f"redis://:hunter2@{address}")
        assert "hunter2" not in f"{raised.value} {caplog.text}"
    monkeypatch.setattr(cluster, "ANSWER_SECONDS", 0.1)
    assert (count(redis_url), "No worker is free" in caplog.text) == (0, True)


@pytest.mark.services
def test_a_history_in_sqlite_is_refused(shared, monkeypatch):
    project, section = shared
    monkeypatch.setenv("DAGSTER_HOME", "home")
    result = project.configure(cluster=section).cli("backfill", *RANGE)
    assert (result.code, "keeps its history in SQLite" in result.err) == (2, True)


@pytest.mark.parametrize("command", [("backfill", *RANGE), ("worker",)])
@pytest.mark.parametrize(
    ("section", "message"),
    [
        (ADDRESSES, "is a folder, which the workers of `cluster` cannot share"),
        (ADDRESSES | {"database": "sqlite:///runs.db"}, "should be a Postgres address"),
        (ADDRESSES | {"broker": "amqp://:hunter2@127.0.0.1"}, "should be a Redis address"),
        (ADDRESSES | {"broker": "redis://:hunter2/x@127.0.0.1:1"}, "percent-encoded"),
    ],
)
def test_what_machines_cannot_share_is_refused(project, command, section, message):
    result = project.configure(cluster=section).cli(*command)
    assert (result.code, message in result.err, "hunter2" in result.err) == (2, True, False)


def test_the_manuals_example_is_a_cluster(project, monkeypatch):
    monkeypatch.setenv("BROKER_URL", "rediss://:p%2Fw@127.0.0.1:1/0")
    monkeypatch.setenv("DATABASE_URL", ADDRESSES["database"])
    page = (Path(__file__).parents[1] / "docs/scale.md").read_text()
    Path("evals.yaml").write_text(page.split("```yaml")[1].split("```")[0])
    instance.export_addresses(load_config())
    assert os.environ[instance.BROKER_VARIABLE] == "rediss://:p%2Fw@127.0.0.1:1/0?ssl_cert_reqs=required"


def test_a_worker_says_what_it_lacks(project, monkeypatch):
    assert "needs the configuration's `cluster`" in project.configure().cli("worker").err
    result = project.configure(lake="s3://lakes/none", cluster=ADDRESSES).cli("worker")
    assert (result.code, "Cannot reach the cluster's database" in result.err, "hunter2" in result.err) == (
        3,
        True,
        False,
    )
    monkeypatch.setattr(instance, "find_spec", lambda name: None)
    assert "pip install 'eval-pipeline[celery]'" in project.cli("worker").err
