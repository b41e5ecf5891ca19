"""CloudWatch Logs and the secret stores on moto, and files on a real S3 server."""

import gzip
import json
import random
import uuid
from datetime import timedelta
from pathlib import Path

import boto3
import pytest
from botocore.exceptions import ClientError

import eval_pipeline
from eval_pipeline import retry
from eval_pipeline.aws import explained
from eval_pipeline.config import load_config
from eval_pipeline.errors import PipelineError
from eval_pipeline.monitors.metrics import _dimension
from eval_pipeline.resources import AwsResource
from eval_pipeline.sources import Window
from eval_pipeline.times import today
from support.scripted_server import Proxy, Reply, ScriptedServer
from support.spans import lines, read, request, turn
from support.stand_in_langfuse import PUBLIC_KEY, SECRET_KEY, StandInLangfuse
from support.stored_shapes import log_records, observation

DAY = today() - timedelta(days=3)  # moto refuses old events


@pytest.fixture
def aws(moto_url, monkeypatch):
    """A proxy before moto, which the product is pointed at."""
    with Proxy(moto_url) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        monkeypatch.setattr(retry, "backoff", lambda failures: 0)
        yield proxy


@pytest.fixture
def name():
    return f"test-{uuid.uuid4().hex[:8]}"


def log(group, records):
    """Each record is a time in nanoseconds, and a message."""
    client = boto3.client("logs")
    client.create_log_group(logGroupName=group)
    client.create_log_stream(logGroupName=group, logStreamName="s")
    events = [
        {"timestamp": ns // 10**6, "message": text if isinstance(text, str) else json.dumps(text)}
        for ns, text in records
    ]
    client.put_log_events(
        logGroupName=group, logStreamName="s", logEvents=sorted(events, key=lambda each: each["timestamp"])
    )


def spans_of(otlp, **resource):
    return read(json.dumps(request(otlp, resource=resource)).encode())


@pytest.mark.services
def test_both_layouts_in_one_history(project, aws, name):
    group, shared = f"/aws/bedrock-agentcore/runtimes/{name}-DEFAULT", f"{name}/spans"
    unified = spans_of(turn("One", "Uno", ["a"], at=f"{DAY}T00:00:00", session="unified"))
    split = spans_of(turn("Two", "Dos", ["a"], at=f"{DAY}T23:59:55", session="split"))
    bare = spans_of(turn(None, None, ["a"], at=f"{DAY}T09:00:00", session="bare"), **{"aws.log.group.names": group})
    other = spans_of(turn(at=f"{DAY}T09:00:00", session="other"), **{"aws.log.group.names": f"{group}2"})
    noise = [
        (unified[0].start_time, text) for text in ("Starting...", '{"level": "info"}', '{"resource": {}, "spanId": "a')
    ]
    content = [(span.end_time, record) for span in split if (record := log_records(span, True)[1])]
    log(group, [(span.start_time, log_records(span, False)[0]) for span in unified] + content + noise)
    log(shared, [(span.start_time, log_records(span, True)[0]) for span in split + bare + other])
    project.configure(
        sources={"logs": {"type": "cloudwatch", "log_group": group, "spans_group": shared}}, lookback_days=1
    )

    result = project.cli("backfill", "--from", DAY, "--to", DAY)
    assert (result.code, "Read 10 spans from 3 days of remote sources." in result.err) == (0, True)
    assert project.sql("select session_id, input, output, n_tool_calls from sessions order by all") == [
        ("bare", None, None, 1),
        ("split", "Two", "Dos", 1),
        ("unified", "One", "Uno", 1),
    ]
    assert project.sql("select count(*) from rejects") == [(1,)]
    assert f"{group}, {shared}" in project.cli("check", "--format", "csv").out


def test_small_and_empty_pages_a_cut_reply_and_a_wrong_group(project, aws, name):
    spans = spans_of([span for _ in range(3) for span in turn(at=f"{DAY}T09:00:00")])
    log(name, [(span.start_time, log_records(span, False)[0]) for span in spans])
    source = {"type": "cloudwatch", "log_group": name}
    project.configure(sources={"logs": source}, lookback_days=1)

    def paged(request, cut):
        token = request.json.get("nextToken")
        if request.json["logGroupName"] != name:
            return None
        if token is None:
            return Reply(200, {"events": [], "nextToken": "first"})
        query = request.json | {"limit": 2, "nextToken": None if token == "first" else token}
        data = json.dumps({key: value for key, value in query.items() if value is not None}).encode()
        real = aws.answer(request._replace(data=data, headers=request.headers | {"content-length": str(len(data))}))
        return real.cut_off(honestly=True) if cut and token != "first" else real

    aws.fault = lambda request: paged(request, cut=True)
    assert (project.pipeline().fetch([DAY]).failure.exit_code, project.sql("from spans")) == (3, [])
    aws.fault = lambda request: paged(request, cut=False)
    assert (project.pipeline().fetch([DAY]).failure, project.sql("select count(*) from spans")) == (None, [(6,)])

    aws.fault = lambda request: None
    project.configure(sources={"logs": source | {"log_group": "mistyped"}})
    failure = project.pipeline().fetch([DAY]).failure
    assert (failure.exit_code, "There is no log group mistyped in us-east-1" in str(failure)) == (2, True)


class StandInLogs(ScriptedServer):
    """FilterLogEvents over a list, three events a page."""

    def __init__(self, events):
        super().__init__()
        self.events = sorted(events, key=lambda each: each["timestamp"])

    def answer(self, request):
        query = request.json
        found = [each for each in self.events if query["startTime"] <= each["timestamp"] <= query["endTime"]]
        at = int(query.get("nextToken", 0))
        return Reply(200, {"events": found[at : at + 3]} | ({"nextToken": str(at + 3)} if found[at + 3 :] else {}))


def fetch_logs(project, monkeypatch, server, group="agent"):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr(retry, "backoff", lambda failures: 0)
    project.configure(sources={"logs": {"type": "cloudwatch", "log_group": group, "spans_group": None}})
    return project.pipeline().fetch([DAY], new_only=True)


@pytest.mark.parametrize("seed", range(3))
def test_a_day_that_is_read_in_parts_gives_each_event_once_through_an_outage(project, monkeypatch, seed):
    midnight, quarter = Window.of(DAY).nanoseconds.start // 10**6, 6 * 3_600_000
    edges = [part * quarter + step for part in range(5) for step in (-1, 0, 1)]
    offsets = [0] * seed * 2 + random.Random(seed).choices(edges, k=40)
    spans = spans_of([turn(at=f"{DAY}T09:00:00")[0] for _ in offsets])
    events = [
        {"timestamp": midnight + offset, "message": json.dumps(log_records(span, False)[0])}
        for offset, span in zip(offsets, spans, strict=True)
    ]
    with StandInLogs(events) as server:
        server.fault = lambda request: (
            Reply(400, {"__type": "ThrottlingException"}) if 3 < len(server.requests) < 20 else None
        )
        fetched = fetch_logs(project, monkeypatch, server)
    assert (fetched.failure, fetched.remote.n_spans) == (None, sum(0 <= each < 4 * quarter for each in offsets))


def test_a_record_that_was_cut_before_its_ids_is_a_reject_and_an_arn_gives_the_region(project, monkeypatch):
    event = {"timestamp": Window.of(DAY).nanoseconds.start // 10**6, "message": '{"resource":{},"body":"' + "x" * 10**6}
    with StandInLogs([event]) as server:
        fetch_logs(project, monkeypatch, server, "arn:aws:logs:eu-west-1:123456789012:log-group:agent:*")
    assert project.sql("select reason from rejects") == [("the record is cut off before its ids",)]
    assert "/eu-west-1/logs/" in server.requests[0].headers["authorization"]


@pytest.mark.parametrize(
    ("status", "code", "exit_code", "said"),
    [
        (400, "KMSThrottling", 3, "keeps answering"),
        (400, "LimitExceededException", 3, "keeps answering"),
        (400, "RequestTimeoutException", 3, "keeps answering"),
        (403, "AccessDenied", 2, "may not call"),
        (403, "InvalidObjectState", 2, "Its own words"),
        (403, "RequestTimeTooSkewed", 2, "Its own words"),
    ],
)
def test_what_an_aws_error_means(status, code, exit_code, said):
    reply = {"Error": {"Code": code, "Message": "Its own words."}, "ResponseMetadata": {"HTTPStatusCode": status}}
    with pytest.raises(PipelineError, match=said) as raised, explained("it"):
        raise ClientError(reply, "GetObject")
    assert raised.value.exit_code == exit_code


@pytest.mark.parametrize("service", ["s3", "ssm", "secretsmanager", "logs"])
def test_the_dagster_resource_makes_each_client_with_its_settings(monkeypatch, service):
    monkeypatch.setenv("AWS_REGION", "eu-north-1")
    resource = AwsResource(endpoint_url="http://127.0.0.1:9", max_attempts=1)
    meta = resource.client(service).meta
    assert (meta.service_model.service_name, meta.endpoint_url) == (service, "http://127.0.0.1:9")
    assert (meta.region_name, meta.config.retries["total_max_attempts"]) == ("eu-north-1", 2)
    assert resource.client(service, "eu-west-1").meta.region_name == "eu-west-1"


@pytest.mark.services
def test_secrets_are_looked_up_only_when_needed_and_stored_nowhere(project, aws, name):
    boto3.client("ssm").put_parameter(Name=f"/{name}/public", Value=PUBLIC_KEY, Type="SecureString")
    boto3.client("secretsmanager").create_secret(Name=name, SecretString=json.dumps({"secret": SECRET_KEY}))
    aws.requests.clear()
    with StandInLangfuse() as server:
        server.observations += map(observation, read(lines(turn())))
        keys = {"public_key": f"${{ssm:/{name}/public}}", "secret_key": f"${{secretsmanager:{name}#secret}}"}
        project.configure(sources={"prod": server.settings(**keys)}, lookback_days=1)
        eval_pipeline.build_definitions()
        assert (project.cli("sql", "from scores").code, aws.requests) == (0, [])

        echo = Reply(400, {"message": f"{PUBLIC_KEY}:{SECRET_KEY} is not welcome"})
        server.fault = lambda request: echo if request.query["fromStartTime"].startswith("2026-12-02") else None
        result = project.cli("backfill", "--from", "2026-12-01", "--to", "2026-12-02")
    assert ("***:*** is not welcome" in " ".join(result.err.split()), len(aws.requests)) == (True, 2)
    assert project.sql("select count(*) from sessions") == [(1,)]
    stored = [path.read_bytes() for path in Path().rglob("*") if path.is_file()] + [
        str(project.sql("from fetches")).encode()
    ]
    assert not any(key.encode() in content for content in stored for key in (PUBLIC_KEY, SECRET_KEY))


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("ssm:/{}/none", "the parameter /{}/none does not exist in us-east-1."),
        ("secretsmanager:{}-none", "the secret {}-none does not exist"),
        ("secretsmanager:{}#key", "is not a JSON object with the key 'key'."),
    ],
)
def test_a_missing_secret_is_named_with_its_line(project, aws, name, reference, message):
    boto3.client("secretsmanager").create_secret(Name=name, SecretString="plain-text")
    source = f"{{type: langfuse, url: '{aws.url}', public_key: a, secret_key: '${{{reference.format(name)}}}'}}"
    Path("evals.yaml").write_text(f"sources:\n  prod: {source}\n")
    result = project.cli("check")
    said = " ".join(result.err.split())
    assert (result.code, "evals.yaml:2: " in said, message.format(name) in said, "plain" in said) == (
        2,
        True,
        True,
        False,
    )


def test_a_secret_is_refused_where_it_would_be_stored(project):
    project.configure(evaluators=[{"type": "contains", "value": "${ssm:/a}"}])
    assert "a secret can be used only under" in project.cli("check").err
    project.configure(evaluators=[{"type": "contains", "value": "$${ssm:/a}"}])
    assert load_config().evaluators[0]["value"] == "${ssm:/a}"


@pytest.fixture
def bucket(s3_url, name, monkeypatch):
    monkeypatch.setattr(retry, "backoff", lambda failures: 0)
    client = boto3.client("s3", endpoint_url=s3_url)
    client.create_bucket(Bucket=name)
    with Proxy(s3_url) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        proxy.put = lambda key, data: client.put_object(Bucket=name, Key=key, Body=data)
        yield proxy
    for each in client.list_objects_v2(Bucket=name).get("Contents", []):
        client.delete_object(Bucket=name, Key=each["Key"])
    client.delete_bucket(Bucket=name)


@pytest.mark.services
def test_score_reads_files_on_s3_once(project, bucket, name):
    bucket.put("day-1/a b.jsonl.gz", gzip.compress(lines(turn(session="a"))))
    bucket.put("day-1/deep/b.jsonl", lines(turn(session="b")))
    bucket.put("day-1/.hidden.json", b"junk")
    bucket.put("day-10/c.jsonl", lines(turn(session="c")))
    assert eval_pipeline.score(f"s3://{name}/day-1").session_id.unique().tolist() == ["a", "b"]
    assert eval_pipeline.score(f"s3://{name}/day-10/c.jsonl").session_id.unique().tolist() == ["c"]
    bucket.put("day-1/deep/b.jsonl", lines(turn(session="d")))
    assert "from 1 file; 2 files unchanged" in project.cli("score", f"s3://{name}/").err
    for path, cause in ((f"s3://{name}/day-2", "does not exist"), (f"s3://{name}-none/a", "the bucket does not exist")):
        result = project.cli("score", path)
        assert (result.code, cause in " ".join(result.err.split())) == (2, True)


@pytest.mark.services
def test_a_download_that_breaks_off_fails_its_source_and_no_other(project, bucket, name):
    bucket.put("traces/a.jsonl", lines(turn(session="a")))
    bucket.put("traces/b.jsonl", lines(turn(session="b")))
    sources = {"dump": {"type": "files", "path": f"s3://{name}/traces/"}, "app": {"type": "files", "path": "traces"}}
    project.configure(sources=sources).write("c.jsonl", turn(session="c"))
    bucket.fault = lambda request: bucket.answer(request).cut_off() if request.path.endswith("b.jsonl") else None
    state = "select list(session_id order by session_id), (select complete from days) from sessions"
    assert (project.cli("backfill", "--from", "2026-12-01", "--to", "2026-12-01").code, project.sql(state)) == (
        3,
        [(["c"], False)],
    )
    bucket.fault = lambda request: None
    project.run_days("2026-12-01")
    assert (project.sql(state), project.sql("from fetches")) == ([(["a", "b", "c"], True)], [])


def test_versions_in_any_script_or_of_any_length_keep_their_own_metrics():
    values = [_dimension(each) for each in ("版本一", "版本二", "x" * 2000 + "1", "x" * 2000 + "2", " ", "v1.0 (beta)")]
    assert (len(set(values)), values[-1]) == (6, "v1.0 (beta)")
    assert all(each.isascii() and each.strip() and len(each) <= 255 for each in values)
