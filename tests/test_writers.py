"""Several processes that write to one lake at once, in a folder and on a real S3 server, while a reader reads."""

import subprocess
import sys
import time
from contextlib import ExitStack
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise

import pytest

from eval_pipeline.lake.store import Store
from support import warm
from support.bucket import S3Project, new_lake, write_scores
from support.commands import started, statuses
from support.engine import HONEST, PRICES
from support.project import Project
from support.same_lake import Reader, content
from support.spans import turn

pytestmark = pytest.mark.services


@pytest.fixture
def shared(project, medium, monkeypatch, request):
    if medium == "s3":
        project = S3Project(project.folder, new_lake(monkeypatch, request.getfixturevalue("s3_url")))
    return project.configure()


@pytest.mark.parametrize(("medium", "n_days", "n_writers"), [("folder", 30, 8), ("s3", 8, 4)])
def test_processes_write_overlapping_days(shared, tmp_path_factory, medium, n_days, n_writers):
    days = [date(2026, 11, 1) + timedelta(days=offset) for offset in range(n_days + 1)]
    clean = Project(tmp_path_factory.mktemp("clean")).configure()
    for day, following in pairwise(days):
        spans = turn(session=f"s{day}", at=f"{day}T23:59:00") + turn(session=f"s{day}", at=f"{following}T00:01:00")
        for each in (shared, clean):
            each.write(f"{day}.jsonl", spans)
    clean.run_days(str(days[0]), str(days[-2]))

    step = -(-n_days // n_writers)
    ranges = [(days[start], days[min(start + step + 1, n_days - 1)]) for start in range(0, n_days, step)]
    with Reader(shared.lake.store.root, pause=0.2) as reader:
        writers = [warm.start(shared.run_days, str(first), str(last)) for first, last in ranges]
        assert list(map(warm.exit_code, writers)) == [0] * n_writers
    assert (content(shared.lake), reader.n_files > n_days) == (content(clean.lake), True)
    assert medium == "folder" or shared.lake.store.names("_state/locks") == []


def replace_forever(location, reason_bytes):
    store = Store(location)
    while True:
        for n_rows in (1000, 3000):
            write_scores(store, "2026-12-01", n_rows, reason_bytes)


# On S3, a large file is read in parts.
@pytest.mark.parametrize(("medium", "reason_bytes", "n_reads"), [("folder", 0, 100), ("s3", 0, 12), ("s3", 1100, 12)])
def test_a_query_sees_the_old_file_or_the_new_one(shared, reason_bytes, n_reads):
    lake, seen = shared.lake, []
    write_scores(lake.store, "2026-12-01", 1000, reason_bytes)
    writer = warm.start(replace_forever, lake.store.root, reason_bytes)
    try:
        while len(seen) < n_reads or len(set(seen)) < 2:
            query = "select count(reason), count(distinct session_id), sum(score) from scores"
            seen += [tuple(row.values()) for row in lake.rows(query)]
            assert writer.is_alive()
    finally:
        writer.kill()
    assert set(seen) == {(1000,) * 3, (3000,) * 3}


SENSORS_JOB = """
from eval_pipeline import build_definitions
from eval_pipeline.config import load_config
from eval_pipeline.resources.instance import open_instance
config = load_config()
build_definitions(config).resolve_job_def("evaluate_today").execute_in_process(instance=open_instance(config))
"""


def test_a_sweep_the_sensor_and_a_backfill_share_a_day(project, judge_server, tmp_path_factory):
    now = datetime.now(UTC)
    today, first = now.date(), (now - timedelta(days=3)).date()
    # Both ends of the sessions lie far enough back that all have finished, at any time of day.
    midnight = datetime.combine(today, datetime.min.time())
    times = [(midnight + timedelta(seconds=seconds)).isoformat() for seconds in (-86_000, -60, 0)]
    spans = [s for n in range(30) for at in times[n % 3 :] for s in turn(f"{n} {at}", session=f"s{n}", at=at)]
    live, clean = {"sample": 1, "idle_minutes": 0.01}, Project(tmp_path_factory.mktemp("clean"))
    for each in (clean, project):
        each.configure(start=str(first), judge=judge_server.settings(), evaluators=[HONEST], prices=PRICES, live=live)
        each.write("a.jsonl", spans)
    backfill = ("backfill", "--from", first, "--to", today)
    assert clean.cli(*backfill, "--config", clean.folder / "evals.yaml").code == 0
    n_calls = len(judge_server.requests)

    with Reader(project.folder / "lake"), ExitStack() as running:
        # None gets past storing its spans until all three have begun.
        with project.lake.store.lock([f"spans-{today}"]):
            sensor = subprocess.Popen([sys.executable, "-c", SENSORS_JOB], stderr=subprocess.PIPE, text=True)
            running.callback(sensor.kill)
            commands = [
                running.enter_context(started(project, *each)) for each in (("sweep", "--day", today), backfill)
            ]
            while statuses(project).count("STARTED") < 3:
                assert [each.poll() for each in (sensor, *commands)] == [None] * 3
                time.sleep(1)
        errors = [each.communicate(timeout=300)[1] for each in (sensor, *commands)]
    assert ([each.returncode for each in (sensor, *commands)], set(statuses(project))) == ([0] * 3, {"SUCCESS"}), errors
    # An alert keeps the id and words of the reading that raised it, which is today's if the sensor came first.
    incidents = "select monitor, day, last_day, status, spells from alerts"
    assert project.sql(incidents) == clean.sql(incidents)
    assert content(project.lake) | {"alerts": None} == content(clean.lake) | {"alerts": None}
    assert len(judge_server.requests) == 2 * n_calls
