"""OpenSearch as a source, against a real one. It has no security plugin, so a proxy checks the credentials."""

import base64
import hashlib
import json
import uuid
from datetime import date

import pytest
import urllib3
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from msgspec.structs import replace

from eval_pipeline import retry
from eval_pipeline.sources import opensearch
from support.scripted_server import Proxy, Reply
from support.spans import Trace, read, request, turn
from support.stored_shapes import FLAT, MAPPED, PLAIN, SHAPES, SS4O, document

pytestmark = pytest.mark.services
DAY, DAYS = "2026-12-01", [date(2026, 12, 1)]


class Cluster:
    """Indices with names of their own, behind a proxy."""

    def __init__(self, url, proxy, project):
        self.url, self.proxy, self.project = url, proxy, project
        self.prefix = f"spans-{uuid.uuid4().hex[:8]}"
        self.configure()

    def call(self, method, path, **more):
        reply = urllib3.request(
            method, self.url + path, headers={"content-type": "application/json"}, timeout=120, **more
        )
        assert reply.status == 200, reply.data
        return reply.json()

    def create(self, name, mappings=MAPPED, **settings):
        settings = {"number_of_shards": 2, "number_of_replicas": 0} | settings
        self.call(
            "PUT",
            f"/{self.prefix}-{name}?wait_for_active_shards={int('routing' not in settings)}",
            json={"settings": settings, "mappings": mappings},
        )

    def store(self, name, documents):
        body = "".join(f'{{"index":{{}}}}\n{json.dumps(each)}\n' for each in documents)
        assert not self.call("POST", f"/{self.prefix}-{name}/_bulk?refresh=true", body=body)["errors"]

    def add(self, shape, spans, **settings):
        self.create(shape, {} if shape == SS4O else MAPPED, **settings)
        self.store(shape, [document(span, shape) for span in spans])

    def configure(self, **more):
        source = {"type": "opensearch", "url": self.proxy.url, "index": f"{self.prefix}-*"}
        self.project.configure(sources={"search": source | more}, lookback_days=1)

    def fetch(self):
        failure = self.project.pipeline().fetch(DAYS).failure
        return failure or self.project.sql(f"select count(*) from spans where day = '{DAY}'")[0][0]


@pytest.fixture
def cluster(project, opensearch_url, monkeypatch):
    monkeypatch.setattr(retry, "backoff", lambda failures: 0)
    with Proxy(opensearch_url) as proxy:
        cluster = Cluster(opensearch_url, proxy, project)
        yield cluster
        cluster.call("DELETE", f"/{cluster.prefix}-*")


def spans_of(otlp, **resource):
    return read(json.dumps(request(otlp, resource=resource)).encode())


def tied(n):
    """Spans that all start in one nanosecond, or a few after it, within one millisecond."""
    (span,) = spans_of(turn()[:1])
    return [
        replace(
            span,
            trace_id=uuid.UUID(int=each // 7 + 1).hex,
            span_id=f"{int(span.span_id, 16) << 32 | each:016x}",
            start_time=span.start_time + each % 3,
        )
        for each in range(n)
    ]


def test_over_ten_thousand_spans_of_three_shapes_come_once_despite_ties(project, cluster, monkeypatch):
    monkeypatch.setattr(opensearch, "_MAX_PAGE", 700)
    for shape, n in zip(SHAPES, (10_001, 1500, 1500), strict=True):
        cluster.add(shape, tied(n))
    fetched = project.pipeline().fetch(DAYS)
    assert (fetched.failure, fetched.counts(DAYS)["spans_read"]) == (None, 13_001)
    assert project.sql("select count(*), count(distinct start_ns % 10) from spans") == [(13_001, 3)]
    opened, closed = (
        sum(each.method == method and "point_in_time" in each.path for each in cluster.proxy.requests)
        for method in ("POST", "DELETE")
    )
    assert (opened, any("slice" in each.json for each in cluster.proxy.requests)) == (closed, True)
    assert "13,001 documents in 3 indices" in project.cli("check", "--format", "csv").out


def test_each_shape_gives_the_same_session_and_the_window_is_half_open(project, cluster):
    for shape in SHAPES:
        scored = Trace(session=shape)
        root = scored.agent("Where?", "Here.")
        scored.tool(root, "find", error="No such place.")
        scored.span("evaluation good", root, 50, 51, attributes={"gen_ai.operation.name": "evaluation"})
        first, last, after = spans_of([turn(at=f"{day}T00:00:00")[0] for day in (DAY, "2026-12-02", "2026-12-02")])
        cluster.add(shape, [*spans_of(scored.spans), first, replace(last, start_time=last.start_time - 1), after])
    project.run_days(DAY)
    assert project.sql("select day::varchar, n_spans from fetches order by day") == [
        ("2026-11-30", 0),
        (DAY, 12),
        ("2026-12-02", 3),
    ]
    query = (
        "select session_id, input, output, name, error from sessions join tool_calls using (session_id) order by all"
    )
    assert project.sql(query) == [(shape, "Where?", "Here.", "find", "No such place.") for shape in sorted(SHAPES)]


@pytest.mark.parametrize("filters", [{"user": "ann-1"}, {"service": "shop"}, {"tags": "vip", "environment": "live"}])
def test_a_filter_finds_whole_traces_in_every_shape(project, cluster, filters):
    def traces():
        root, *rest = turn(
            tools=["a"], at="2026-12-01T23:59:59", **{"user.id": "ann-1", "langfuse.trace.tags": ["vip"]}
        )
        mine = spans_of([root], **{"service.name": "shop", "deployment.environment.name": "live"}) + spans_of(rest)
        return mine + spans_of(turn(**{"user.id": "ann-1-b"}), **{"service.name": "shop-b"}) + spans_of(turn())

    for shape in SHAPES:
        cluster.add(shape, traces())
    ids = {"traceId": {"type": "keyword"}} if "user" in filters else {}
    cluster.create("unindexed", {"dynamic": False, "properties": {"startTime": {"type": "date"}} | ids})
    cluster.store("unindexed", [document(span, PLAIN) for span in traces()])
    cluster.configure(**filters)
    project.run_days(DAY)
    assert project.sql("select user_id, n_tool_calls, count(*) from sessions group by all") == [("ann-1", 1, 4)]


def test_an_alias_keeps_its_filter_over_indices_that_are_mapped_differently(project, cluster):
    for shape in (PLAIN, SS4O):
        cluster.add(shape, spans_of(turn()))
    cluster.call(
        "PUT", f"/{cluster.prefix}-*/_alias/{cluster.prefix}", json={"filter": {"term": {"name": "chat small"}}}
    )
    cluster.configure(index=cluster.prefix)
    assert cluster.fetch() == 1  # the other index makes text of names, which the filter does not match


def test_a_document_that_is_no_span_is_a_reject(project, cluster):
    cluster.add(PLAIN, tied(2))
    cluster.store(PLAIN, [{"startTime": f"{DAY}T01:00:00Z", "spanId": "ab"}])
    assert (cluster.fetch(), project.sql("select count(*) from rejects")) == (2, [(1,)])


def test_a_shard_that_is_really_lost_fails_the_day(project, cluster):
    cluster.add(FLAT, tied(5))
    cluster.create("lost", routing={"allocation.require._name": "no-such-node"})
    assert (cluster.fetch().exit_code, project.sql("from spans")) == (3, [])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"_shards": {"total": 2, "successful": 1, "failed": 1}}, "1 of 2 shards"),
        ({"timed_out": True}, "timed out"),
        (None, "cut off"),
    ],
)
def test_a_partial_page_fails_the_day(project, cluster, change, cause):
    def fault(request):
        if b"search_after" in request.data:
            real = cluster.proxy.answer(request)
            return Reply(200, json.loads(real.data) | change) if change else real.cut_off()

    cluster.add(FLAT, tied(900))
    cluster.proxy.fault = fault
    failure = cluster.fetch()
    assert (failure.exit_code, cause in str(failure), project.sql("from spans")) == (3, True, [])


def test_a_point_in_time_that_expires_is_opened_again(project, cluster):
    expired = []

    def expire(request):
        if b"search_after" in request.data and not expired:
            expired.append(True)
            cluster.call("DELETE", "/_search/point_in_time", json={"pit_id": [request.json["pit"]["id"]]})

    cluster.add(FLAT, tied(900))
    cluster.proxy.fault = expire
    assert (cluster.fetch(), expired) == (900, [True])


@pytest.mark.parametrize("trouble", ["node lost", "away", "page too large"])
def test_trouble_in_the_middle_of_a_day_is_outlasted(project, cluster, trouble):
    doomed, failures = [], []

    def fault(request):
        pit = request.json.get("pit")
        if b"search_after" in request.data and not doomed:
            doomed.append(pit)
        if trouble == "node lost" and pit in doomed:
            return Reply(500, {"reason": "all shards failed"})
        if trouble == "away" and doomed and len(failures) < 18:
            return failures.append(request) or Reply(502)
        if trouble == "page too large" and request.json.get("size", 0) > 200:
            return Reply(429, {"reason": "Data too large"})

    cluster.add(FLAT, tied(900))
    cluster.proxy.fault = fault
    assert (cluster.fetch(), len(doomed)) == (900, 1)


def test_a_server_with_no_points_in_time_and_small_pages(project, cluster):
    cluster.add(SS4O, tied(500), max_result_window=150)
    cluster.proxy.fault = lambda request: (
        Reply(400, {"error": "no handler"}) if "point_in_time" in request.path else None
    )
    assert cluster.fetch() == 500


@pytest.mark.parametrize(
    ("index", "cause"),
    [
        ("{}-nothing-*", "has no index that matches"),
        ("{}-nothing", "has no index that matches"),
        ("{}-*", "no date field"),
    ],
)
def test_a_wrong_index_is_not_a_quiet_day(project, cluster, index, cause):
    cluster.create("other", {})
    cluster.store("other", [{"message": "hello"}])
    cluster.configure(index=index.format(cluster.prefix))
    failure, checked = cluster.fetch(), project.cli("check")
    assert (failure.exit_code, cause in str(failure), checked.code, cause in " ".join(checked.err.split())) == (
        2,
        True,
        2,
        True,
    )


def test_basic_authentication(project, cluster):
    right = "Basic " + base64.b64encode("ann:p@ss wörd".encode()).decode()
    cluster.proxy.fault = lambda request: None if request.headers.get("authorization") == right else Reply(401)
    cluster.add(FLAT, tied(3))
    cluster.configure(url=cluster.proxy.url.replace("//", "//ann:mistaken@"))
    assert ("refused the credentials" in (message := str(cluster.fetch())), "mistaken" in message) == (True, False)
    cluster.configure(username="ann", password="p@ss wörd")
    assert cluster.fetch() == 3


@pytest.mark.parametrize("service", ["es", "aoss"])
def test_signed_requests_verify_as_they_arrive(project, cluster, service):
    def verify(request):
        names = request.headers["authorization"].partition("SignedHeaders=")[2].partition(",")[0].split(";")
        arrived = AWSRequest(
            request.method, cluster.proxy.url + request.target, {name: request.headers[name] for name in names}
        )
        arrived.context["timestamp"] = request.headers["x-amz-date"]
        auth = SigV4Auth(Credentials("testing", "testing"), service, "eu-west-1")
        signature = auth.signature(auth.string_to_sign(arrived, auth.canonical_request(arrived)), arrived)
        hashed = request.headers["x-amz-content-sha256"] == hashlib.sha256(request.data).hexdigest()
        return None if hashed and request.headers["authorization"].endswith(signature) else Reply(403)

    cluster.proxy.fault = verify
    cluster.add(FLAT, tied(3))
    cluster.configure(sigv4=service, region="eu-west-1")
    assert cluster.fetch() == 3
