"""The lake's promises, on a real S3 server."""

import io
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from datetime import date, timedelta
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from botocore.response import StreamingBody

from eval_pipeline import IncompleteError, InputError, Lake
from eval_pipeline.lake import bucket, lease
from eval_pipeline.lake.catalogue import TABLES
from eval_pipeline.lake.objects import Objects
from eval_pipeline.lake.parquet import Snapshot, stamp_of
from eval_pipeline.lake.run_tables import TRIALS
from eval_pipeline.lake.runs import RunFiles
from eval_pipeline.lake.store import Store
from eval_pipeline.lake.tables import SCORES
from support.bucket import S3Project, new_lake, write_scores
from support.project import Project
from support.spans import lines, turn
from support.tcp_proxy import TcpProxy

pytestmark = pytest.mark.services


@pytest.fixture
def url(monkeypatch, s3_url):
    return new_lake(monkeypatch, s3_url)


@pytest.fixture
def remote(project, url):
    return S3Project(project.folder, url).configure()


@pytest.fixture
def requests(monkeypatch):
    """The operation and path of each request, in a process that has no copy of any file."""
    made, request, listing = [], Objects._request, Objects.list
    monkeypatch.setattr(bucket, "_copies", bucket._Copies())
    monkeypatch.setattr(Objects, "_request", lambda self, *given: made.append(given[:2]) or request(self, *given))
    monkeypatch.setattr(
        Objects, "list", lambda self, path, **more: made.append(("list", path)) or listing(self, path, **more)
    )
    return made


def test_every_table_can_be_queried_before_anything_is_written(url):
    lake = Lake(url)
    for table in TABLES:
        assert list(lake.sql(f"from {table.name}").columns) == [table.partition, *table.columns]
    assert lake.store.names("") == []


def test_the_tables_are_those_of_a_local_lake(remote, tmp_path_factory):
    local = Project(tmp_path_factory.mktemp("local")).configure()
    spans = turn(tools="ab", session="s", at="2026-12-01T23:59:00") + turn(session="s", at="2026-12-02T00:01:00")
    for each in (remote, local):
        each.write("a.jsonl", lines(spans) + b"{oops")
        each.run_days("2026-12-01", "2026-12-02")
        RunFiles(each.lake.store, "1.10+a").write(TRIALS, [{"case_name": "a", "day": date(2026, 12, 1)}])
    assert remote.tables() == local.tables()
    for query in ("select source, reason from rejects", "from trials", "describe sessions", "show tables"):
        assert remote.sql(query) == local.sql(query) != []
    assert remote.lake.session("s") == local.lake.session("s")
    assert not (remote.folder / "lake").exists()


def test_commands_use_the_bucket(remote):
    remote.write("a.jsonl", turn(session="s"))
    assert "(to be created)" in remote.cli("check", "--format", "csv").out
    assert remote.cli("backfill", "--from", "2026-12-01", "--to", "2026-12-01").code == 0
    assert remote.cli("score", "traces").code == 0
    assert remote.cli("sql", "select input from sessions", "--format", "json").json() == [{"input": "Hi"}]
    assert "Hello" in remote.cli("show", "s").out


def test_an_older_file_reads_null(url, tmp_path):
    store = Store(url)
    pq.write_table(pa.table({"session_id": ["old"]}), tmp_path / "old")
    store.publish(tmp_path / "old", SCORES.path("2026-12-01"))
    write_scores(store, "2026-12-02", 1)
    assert Lake(url).rows("select list(score order by day) as scores from scores") == [{"scores": [None, 1.0]}]


def test_a_query_reads_only_its_partitions_and_columns(url, requests, monkeypatch):
    store = Store(url)
    for day in range(1, 9):
        write_scores(store, f"2026-12-0{day}", 10)
    write_scores(store, "2026-12-09", 3000, reason_bytes=1000)
    lake = Lake(url)
    for condition, values, n_files in (
        ("day = '2026-12-03'", [], 1),
        ("day between ? and ?", [date(2026, 12, 2), date(2026, 12, 3)], 2),
    ):
        requests.clear()
        assert lake.rows(f"select sum(score) as n from scores where {condition}", values) == [{"n": 10 * n_files}]
        # Two more ask whether a session moved meanwhile.
        assert Counter(operation for operation, _ in requests) == {"list": 1, "get_object": n_files + 2}

    replies, request = [], Objects._request
    monkeypatch.setattr(Objects, "_request", lambda *given: replies.append(reply := request(*given)) or reply)
    assert lake.rows("select sum(score) as n from scores") == [{"n": 3080}]
    assert sum(each["ContentLength"] for each in replies) < store.files("scores")[-1].size / 10


def test_a_query_that_stops_early_lets_its_process_end(remote):
    for day in range(1, 29):
        write_scores(remote.lake.store, f"2026-12-{day:02}", 3000, reason_bytes=500 * (day % 2))
    command = remote.process("sql", "select score from scores limit 1", "--format", "csv")
    assert (command.communicate(timeout=60), command.returncode) == (("score\n1.0\n", ""), 0)


def test_a_snapshot_outlives_its_file_and_a_stamp_costs_only_the_footer(url, requests, monkeypatch):
    store, path = Store(url), SCORES.path("2026-12-01")
    write_scores(store, "2026-12-01", 1000, reason_bytes=1000, stamp="first")
    monkeypatch.setattr(bucket, "_copies", bucket._Copies())
    assert stamp_of(store, path) == "first"
    assert bucket._copies.get(f"{store.root}/{path}") == (None, None)
    snapshot = Snapshot.of(store, SCORES, path)
    write_scores(Store(url), "2026-12-01", 5, stamp="second")
    assert (snapshot.stamp, len(snapshot.read())) == ("first", 1000)
    assert Snapshot.of(store, SCORES, path).stamp == "second"


def test_a_day_takes_few_requests(remote, requests):
    days = [date(2026, 11, 1) + timedelta(days=offset) for offset in range(6)]
    remote.write("a.jsonl", [span for day in days for span in turn(tools="a", at=f"{day}T12:00:00")])
    for most in (70, 35):  # the first run, and one with nothing to do
        requests.clear()
        remote.run_days(str(days[0]), str(days[-1]))
        assert len(requests) <= most * len(days)


def test_writers_take_turns_for_longer_than_a_lease_lasts(url, monkeypatch):
    monkeypatch.setattr(lease, "SECONDS", 2.0)

    def add_one(pause):
        store = Store(url)
        with store.lock(["count"]):
            count = int(store.read("count") or 0)
            time.sleep(pause)
            store.write("count", b"%d" % (count + 1))

    threads = [threading.Thread(target=add_one, args=(pause,)) for pause in (5, *[0] * 7)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert Store(url).read("count") == b"8"


STALLING = """
import os, signal, sys
from eval_pipeline.lake import lease, objects, store
lease.SECONDS, call = 1.0, objects.Objects.call
def stall(): os.kill(os.getpid(), signal.SIGSTOP)
def stalling(self, operation, path, **arguments):
    if (operation, path) == ("put_object", "file"): stall()
    return call(self, operation, path, **arguments)
lake = store.Store(sys.argv[1])
with lake.lock(["x"]):
    lake.read("file")
    if sys.argv[2] == "after its last check": objects.Objects.call = stalling
    else: stall()
    lake.write("file", b"stale")
"""


@pytest.mark.parametrize("moment", ["before its last check", "after its last check"])
@pytest.mark.parametrize("exists", [True, False])
def test_a_writer_that_lost_its_lease_does_not_overwrite(url, moment, exists):
    store = Store(url)
    if exists:
        store.write("file", b"first")
    with subprocess.Popen([sys.executable, "-c", STALLING, url, moment], stderr=subprocess.PIPE, text=True) as stalled:
        try:
            os.waitpid(stalled.pid, os.WUNTRACED)
            with store.lock(["x"]):
                store.write("file", b"successor")
                stalled.send_signal(signal.SIGCONT)
                assert "another writer took over x" in stalled.communicate(timeout=60)[1]
                assert store.names("_state/locks") == ["x"]
        finally:
            stalled.kill()
    assert store.read("file") == b"successor"


def test_a_request_that_is_sent_twice_is_not_taken_for_another_writer(url, monkeypatch):
    store, call = Store(url), Objects.call
    store.write("other", b"")

    def twice(objects, operation, path, **arguments):
        if operation == "put_object" and path not in repeated:
            repeated.add(path)
            call(objects, operation, path, **arguments)
        return call(objects, operation, path, **arguments)

    repeated = set()
    monkeypatch.setattr(Objects, "call", twice)
    with store.lock(["x"]):
        store.write("file", b"once")
    assert (store.read("file"), store.names("_state/locks")) == (b"once", [])


def test_a_download_that_breaks_off_is_begun_again(url, monkeypatch):
    store, request, broken = Store(url), Objects._request, []
    write_scores(store, "2026-12-01", 1000, reason_bytes=1000)

    def breaking(objects, operation, path, arguments):
        reply = request(objects, operation, path, arguments)
        if not broken:
            broken.append(path)
            reply["Body"] = StreamingBody(io.BytesIO(reply["Body"].read()[:-9]), reply["ContentLength"])
        return reply

    monkeypatch.setattr(bucket, "_copies", bucket._Copies())
    monkeypatch.setattr(Objects, "_request", breaking)
    assert (len(Snapshot.of(store, SCORES, SCORES.path("2026-12-01")).read()), len(broken)) == (1000, 1)


def test_ctrl_c_does_not_wait_for_a_server_that_is_away(url, s3_url, monkeypatch):
    with TcpProxy(s3_url) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        monkeypatch.setattr("eval_pipeline.retry.backoff", press := mock.Mock(side_effect=KeyboardInterrupt))
        store = Store(url)
        proxy.go_away(b"/unlucky")
        with pytest.raises(KeyboardInterrupt), store.lock(["x"]):
            store.write("unlucky", b"")
    assert press.call_count == 1


def test_a_server_that_ignores_conditions_is_refused(url, monkeypatch):
    call = Objects.call
    monkeypatch.setattr(Objects, "call", lambda *key, IfMatch=None, **more: call(*key, **more))
    with pytest.raises(InputError, match="ignores conditional writes"):
        Store(url).write("file", b"")


@pytest.mark.parametrize(
    ("lake", "variable", "cause"),
    [
        ("s3://no-such-bucket/lake", None, "the bucket does not exist"),
        ("s3://not a bucket/lake", None, "is not the name of a bucket"),
        ("s3:///lake", None, "Write it as s3://bucket/prefix"),
        ("gs://lakes/lake", None, "must be a folder or s3://"),
        ("s3://lakes/lake", "AWS_ACCESS_KEY_ID", "credentials are wrong"),
        ("s3://lakes/lake", "AWS_SECRET_ACCESS_KEY", "credentials are wrong"),
        ("s3://lakes/lake", "AWS_PROFILE", "(mistyped) could not be found"),
    ],
)
def test_a_wrong_bucket_or_key_is_one_line(remote, monkeypatch, lake, variable, cause):
    if variable:
        monkeypatch.setenv(variable, "mistyped")
    result = remote.cli("sql", "from scores", "--lake", lake)
    assert result.code == 2
    assert cause in " ".join(result.err.split())


def test_an_outage_is_exit_3_and_loses_nothing(remote, monkeypatch):
    remote.write("a.jsonl", turn())
    remote.run_days("2026-12-01")
    before, lake = remote.tables(), remote.lake
    with socket.socket() as closed, monkeypatch.context() as outage:
        closed.bind(("127.0.0.1", 0))  # ours, and not listening
        outage.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        outage.setattr("eval_pipeline.retry.backoff", lambda failures: 0)
        for command in (("score", "traces"), ("sql", "from scores"), ("sweep", "--day", "2026-12-01")):
            result = remote.cli(*command)
            assert (result.code, result.err[:21]) == (3, "Cannot reach the lake")
        down, get = Objects(remote.url), Objects.get
        outage.setattr(Objects, "get", lambda _, *given, **more: get(down, *given, **more))
        with pytest.raises(IncompleteError, match="Cannot reach the lake"):  # after the listing, within DuckDB
            lake.rows("from scores")
    assert remote.tables() == before
