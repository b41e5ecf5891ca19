"""A server that goes away during a backfill. S3 and OpenSearch are real, and the judge is a scripted stand-in."""

import json
import time
import uuid

import pytest
import urllib3

from eval_pipeline import retry
from support.bucket import S3Project, new_lake
from support.engine import HONEST, PRICES
from support.project import Project
from support.same_lake import Reader, content
from support.spans import lines, read, turn
from support.stand_in_judge import StandInJudge
from support.stored_shapes import MAPPED, PLAIN, document
from support.tcp_proxy import TcpProxy

pytestmark = pytest.mark.services
BACKFILL = ("backfill", "--from", "2026-12-01", "--to", "2026-12-02")
# Each server, and something in the request whose reply is lost when it goes.
OUTAGES = [("s3", b"/turns/day%3D2026-12-02"), ("opensearch", b"2026-12-02T00"), ("judge", b"Question 2.3")]


@pytest.fixture(scope="module")
def index(opensearch_url):
    def call(method, path, **more):
        headers = {"content-type": "application/json"}
        reply = urllib3.request(method, f"{opensearch_url}/{name}{path}", headers=headers, timeout=120, **more)
        assert reply.status == 200, reply.data

    name = f"outages-{uuid.uuid4().hex}"
    turns = [turn(f"Question {day}.{n}", at=f"2026-12-0{day}T12:00:00") for day in (1, 2) for n in range(8)]
    documents = [json.dumps(document(span, PLAIN)) for each in turns for span in read(lines(each))]
    call("PUT", "", json={"settings": {"number_of_replicas": 0}, "mappings": MAPPED})
    call("POST", "/_bulk?refresh=true", body="".join(f'{{"index":{{}}}}\n{each}\n' for each in documents))
    yield name
    call("DELETE", "")


@pytest.fixture(scope="module")
def judge():
    with StandInJudge() as server:
        yield server


def configured(project, index, opensearch_url, judge_url):
    return project.configure(
        sources={"search": {"type": "opensearch", "url": opensearch_url, "index": index}},
        judge={"model": "openai:stand-in", "base_url": f"{judge_url}/v1", "concurrency": 2},
        evaluators=[HONEST],
        prices=PRICES,
        lookback_days=1,
    )


@pytest.fixture(scope="module")
def clean(tmp_path_factory, index, opensearch_url, judge):
    project = configured(Project(tmp_path_factory.mktemp("clean")), index, opensearch_url, judge.url)
    assert project.cli(*BACKFILL, "--config", project.folder / "evals.yaml").code == 0
    assert project.sql("select count(score) from scores") == [(16,)]
    return content(project.lake)


@pytest.fixture
def behind(project, monkeypatch, s3_url, opensearch_url, index, judge, server):
    """A project that reaches one server through a proxy, and that proxy. A reader watches its lake."""
    urls = {"s3": s3_url, "opensearch": opensearch_url, "judge": judge.url}
    if server == "s3":
        project = S3Project(project.folder, new_lake(monkeypatch, s3_url))
    with TcpProxy(urls[server]) as proxy:
        urls[server] = proxy.url
        configured(project, index, urls["opensearch"], urls["judge"])
        with Reader(project.lake.store.root, pause=0.5):
            monkeypatch.setenv("AWS_ENDPOINT_URL", urls["s3"])
            judge.requests.clear()
            yield project, proxy


@pytest.mark.parametrize(("server", "request_part"), OUTAGES)
def test_a_backfill_outlasts_a_restart(clean, behind, judge, server, request_part):
    project, proxy = behind
    proxy.go_away(request_part, seconds=7)  # longer than the usual attempts take
    result = project.cli(*BACKFILL)
    assert (result.code, proxy.n_outages) == (0, 1), result.err
    assert content(project.lake) == clean
    assert len(judge.requests) <= 16 + 2 * (server == "judge")  # the calls in flight


@pytest.mark.parametrize(("server", "request_part"), OUTAGES)
def test_a_server_that_stays_away_is_exit_3_and_loses_nothing(clean, behind, judge, monkeypatch, server, request_part):
    (project, proxy), hurry, backoff = behind, 100, retry.backoff
    monkeypatch.setattr(retry, "backoff", lambda failures: backoff(failures) / hurry)
    monkeypatch.setattr("eval_pipeline.lake.lease.SECONDS", 2.0)
    proxy.go_away(request_part)
    began = time.monotonic()
    result = project.cli(*BACKFILL)
    assert (result.code, "reach" in result.err, time.monotonic() - began < 120) == (3, True, True), result.err
    proxy.come_back()
    assert project.cli(*BACKFILL).code == 0
    assert content(project.lake) == clean
    assert len(judge.requests) <= 16 + 2 * (server == "judge")
