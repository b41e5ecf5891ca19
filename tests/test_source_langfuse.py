"""Langfuse as a source, against a stand-in. The rules that all remote sources share are tested here too."""

import json
import re
import time
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import dagster as dg
import pytest

from eval_pipeline import retry
from eval_pipeline.config import load_config
from eval_pipeline.errors import IncompleteError, InputError
from eval_pipeline.resources.instance import open_instance
from eval_pipeline.sources.langfuse_labels import read_annotations
from eval_pipeline.sources.remote import Remote
from eval_pipeline.stages import fetch_days
from eval_pipeline.stages.langfuse import read_feedback, write_scores
from eval_pipeline.times import today
from support.scripted_server import Reply
from support.spans import Trace, lines, read, turn
from support.stand_in_langfuse import PUBLIC_KEY, SECRET_KEY, StandInLangfuse
from support.stored_shapes import observation

DAY = "2026-12-01"
DAYS = [date(2026, 12, 1)]
SESSIONS = "select session_id, day::varchar, n_turns, n_tool_calls from sessions order by all"


@pytest.fixture
def server(project, monkeypatch):
    monkeypatch.setattr(retry, "backoff", lambda failures: 0)
    with StandInLangfuse() as server:
        configure(project, server)
        yield server


def configure(project, server, **more):
    project.configure(sources={"prod": server.settings(**more)}, lookback_days=1)


def add(server, spans):
    server.observations += map(observation, read(lines(spans)))


def asks_for(request, day=DAY):
    return request.query.get("fromStartTime", "").startswith(day)


def count(project):
    return project.sql("select count(*) from spans")[0][0]


def many(server, n, **more):
    (first,) = map(observation, read(lines(turn()[:1])))
    server.observations += [first | {"id": f"o{each}", "traceId": f"t{each}"} | more for each in range(n)]


def test_the_real_sdk_accepts_the_stand_ins_replies_and_our_scores(project, server):
    from langfuse.api import LangfuseAPI
    from langfuse.api.core.pydantic_utilities import parse_obj_as
    from langfuse.api.scores.types import CreateScoreRequest

    add(server, turn(tools=["a"], session="s"))
    server.add_score(id="f", name="liked", value=1, dataType="BOOLEAN", traceId="t", observationId="o")
    project.run_days(DAY)
    write(project)
    api = LangfuseAPI(base_url=server.url, username=PUBLIC_KEY, password=SECRET_KEY)
    page = api.observations.get_many(fields="basic,io,metadata,model,usage,trace_context", limit=2)
    assert (len(page.data), len(api.observations.get_many(cursor=page.meta.cursor).data)) == (2, 1)
    scores = api.scores.get_many(fields="details,subject,annotation").data
    assert {score.subject.kind for score in scores} == {"session", "observation"}
    for score in server.scores.values():
        assert not parse_obj_as(CreateScoreRequest, score).model_extra


@pytest.mark.parametrize("version", [4, 3])
def test_a_day_gives_the_sessions_that_its_file_gives(project, server, version):
    server.version = version
    slow = Trace("2026-11-30T20:00:00", "slow")
    slow.tool(slow.agent(end=30_000), "wait", start=20_000)  # on the next day, far from its trace's start
    spans = turn("One", "Uno", ["a", "b"], session="s-1") + turn("Ten", "Diez", session="s-10") + slow.spans
    add(server, spans + turn(at="2026-12-01T00:00:00", session="first") + turn(at="2026-12-02T00:00:00"))
    project.run_days("2026-11-30", DAY)
    assert project.sql("select session_id, input, output, n_tool_calls, input_tokens from sessions order by all") == [
        ("first", "Hi", "Hello", 0, 100),
        ("s-1", "One", "Uno", 2, 100),
        ("s-10", "Ten", "Diez", 0, 100),
        ("slow", "Hi", "Hello", 1, None),
    ]
    assert f"({'v2' if version == 4 else 'legacy'} API)" in project.cli("check", "--format", "csv").out


def test_every_row_comes_once_through_short_and_empty_pages_and_ties(project, server):
    many(server, 2003)
    server.page_sizes = [2, 0, 1]
    project.pipeline().fetch(DAYS)
    assert (count(project), sum(map(asks_for, server.requests))) == (2003, 3 + 2)


def test_legacy_pages_that_shift_are_read_again(project, server):
    server.version = 3
    many(server, 150)

    def delete_one(request):
        if (
            request.query.get("page") == "2"
            and request.path.endswith("/observations")
            and len(server.observations) == 150
        ):
            del server.observations[0]

    server.fault = delete_one
    assert project.pipeline().fetch(DAYS).failure is None
    assert count(project) == 150


@pytest.mark.parametrize("fault", ["counts too many", "sends copies", "loses its last page"])
def test_a_legacy_total_that_is_too_high_fails_only_if_rows_are_lost(project, server, monkeypatch, fault):
    server.version, page = 3, server._numbered_page
    many(server, 150)

    def faulty(query, rows):
        reply = page(query, rows + rows[:20] if fault == "sends copies" else rows)
        reply.body["meta"]["totalItems"] += len(rows) // 10 * (fault == "counts too many")
        if fault == "loses its last page" and query["page"] == "2":
            reply.body["data"] = []
        return reply

    monkeypatch.setattr(server, "_numbered_page", faulty)
    failure = project.pipeline().fetch(DAYS).failure
    assert (bool(failure), count(project)) == ((True, 0) if fault == "loses its last page" else (False, 150))


def test_long_metadata_is_not_cut(project, server):
    add(server, turn(**{"my.notes": "n" * 300}))
    project.pipeline().fetch(DAYS)
    assert project.sql("select max(length(attributes ->> '$.\"my.notes\"')) from spans") == [(300,)]


def test_more_long_keys_than_an_address_holds_are_not_cut_either(project, server):
    many(server, 12)
    for number, row in enumerate(server.observations):
        row["metadata"] = {f"attributes.{number}{'k' * 600}": "n" * 300}
    project.pipeline().fetch(DAYS)
    assert project.sql("select count(*) from spans where contains(attributes, repeat('n', 300))") == [(12,)]


def test_a_few_very_large_observations_are_read_one_by_one(project, server):
    many(server, 4, input="x" * 2_000_000)
    assert (project.pipeline().fetch(DAYS).failure, count(project)) == (None, 4)


def test_a_reply_that_is_too_large_or_a_query_that_is_too_heavy_is_asked_for_in_parts(project, server):
    many(server, 300, input="x" * 20_000)

    def heavy(request):
        start, end = (datetime.fromisoformat(request.query[key]) for key in ("fromStartTime", "toStartTime"))
        return Reply(422, {"error": "Request timed out"}) if end - start > timedelta(hours=6) else None

    server.fault = heavy
    assert (project.pipeline().fetch(DAYS).failure, count(project)) == (None, 300)


def test_a_rate_limit_is_waited_out_as_told(project, server, monkeypatch):
    waits, replies = [], [Reply(429, {}, {"Retry-After": 37}), Reply(503)]
    monkeypatch.setattr(time, "sleep", lambda seconds: waits.append(seconds))
    add(server, turn())
    server.fault = lambda request: replies.pop(0) if replies else None
    assert (project.pipeline().fetch(DAYS).failure, count(project), waits[:2]) == (None, 2, [37, 0])


def test_a_bad_observation_is_a_reject_once(project, server):
    add(server, turn() + turn())
    server.observations[0] |= {"endTime": "soon", "name": "half \ud83d"}
    for _ in range(2):
        assert project.pipeline().fetch(DAYS, refetch=True).counts(DAYS)["rejects"] == 1
        assert (count(project), project.sql("select source, reason ilike '%soon%' from rejects")) == (
            3,
            [("prod", True)],
        )
    server.observations[0]["endTime"] = None
    project.pipeline().fetch(DAYS, refetch=True)
    assert (count(project), project.sql("from rejects")) == (4, [])


def test_sessions_at_the_edges_of_a_range_stay_whole(project, server):
    add(server, turn(at="2026-11-30T08:00:00", session="before") + turn(at="2026-12-01T01:00:00", session="before"))
    add(
        server,
        turn(at="2026-12-01T23:59:59", tools=["a"], session="after") + turn(at="2026-12-02T15:00:00", session="after"),
    )
    project.run_days(DAY)
    assert project.sql(SESSIONS) == [("after", DAY, 2, 1)]


def test_which_days_are_read_again(project, server):
    def days_read(day, **how):
        server.requests.clear()
        project.pipeline().fetch([day], **how)
        return [(date.fromisoformat(each.query["fromStartTime"][:10]) - day).days for each in server.requests]

    old = today() - timedelta(days=9)
    assert [days_read(old), days_read(old), days_read(old, sweep=True), days_read(old, refetch=True)] == [
        [-1, 0, 1],
        [],
        [0],
        [0],
    ]
    assert [days_read(today()), days_read(today())] == [[-1, 0], [-1, 0]]
    configure(project, server, timeout=5, write_scores=True)
    assert days_read(old) == []
    configure(project, server, url=server.url.replace("127.0.0.1", "localhost"))
    assert days_read(old) == [-1, 0, 1]


def test_only_what_is_new_today_can_be_read(project, server):
    project.pipeline().fetch([today()], new_only=True)
    now = datetime.now(UTC)
    add(server, turn(at=now.isoformat())[:1])
    project.pipeline().fetch([today()], new_only=True)
    first, second = (datetime.fromisoformat(each.query["fromStartTime"]) for each in server.requests)
    assert (first.hour, first.minute, now - second < timedelta(minutes=31), count(project)) == (0, 0, True, 1)


def test_filters_keep_whole_traces_and_a_new_filter_removes_what_it_excludes(project, server):
    ann, tagged = {"user.id": "ann"}, {"langfuse.trace.tags": ["a", "b"]}
    long = Trace("2026-12-01T20:00:00", "long")
    long.tool(long.agent(end=30_000, **ann), "wait", start=25_000)
    add(server, turn(tools=["a"], session="ann", at="2026-12-01T23:59:59", **ann, **tagged) + long.spans)
    add(server, turn(session="anne", **{"user.id": "anne", "langfuse.trace.tags": ["a"]}))
    for filters, expected in [
        ({"user": "ann"}, ["ann", "long"]),
        ({}, ["ann", "anne", "long"]),
        ({"tags": ["a", "b"], "environment": ["default", "other"]}, ["ann"]),
        ({"user": "anne"}, ["anne"]),
    ]:
        configure(project, server, **filters)
        project.run_days(DAY)
        assert project.sql(SESSIONS) == [(name, DAY, 1, int(name != "anne")) for name in expected]
    assert count(project) == 2


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda reply: Reply(503, {"message": f"no {SECRET_KEY}"}), "keeps answering 503 (no ***)"),
        (lambda reply: reply.cut_off(), "cut off"),
        (lambda reply: reply.cut_off(honestly=True), "cut off"),
        (lambda reply: Reply(200, {"data": []}), "malformed"),
        (lambda reply: Reply(200, {"data": [], "meta": {"cursor": "again"}}), "the same page"),
        (lambda reply: Reply(422, {"error": "Request timed out"}), "422 (Request timed out)"),
    ],
)
def test_a_day_that_breaks_off_publishes_nothing_and_is_read_next_time(project, server, spoil, cause):
    add(server, turn() + turn() + turn(at="2026-12-02T12:00:00"))
    server.page_sizes = [1]

    def fault(request):
        if asks_for(request) and not server.page_sizes:
            return spoil(server.answer(request._replace(target=request.target.replace("cursor=", "was="))))

    server.fault = fault
    failure = project.pipeline().fetch(DAYS).failure
    assert (failure.exit_code, f"Source prod failed for {DAY}: " in str(failure), cause in str(failure)) == (
        3,
        True,
        True,
    )
    assert project.sql("select distinct day::varchar from spans") == [("2026-12-02",)]
    server.fault = lambda request: None
    assert (project.pipeline().fetch(DAYS).failure, count(project)) == (None, 6)


def test_a_failed_day_never_looks_complete_and_the_rest_goes_on(project, server):
    project.configure(sources={"prod": server.settings(), "app": {"type": "files", "path": "traces"}}, lookback_days=1)
    project.write("a.jsonl", turn(session="file"))
    add(server, turn(session="kept"))
    project.run_days(DAY)
    add(server, turn(session="late") + turn(session="next", at="2026-12-02T12:00:00"))
    server.fault = lambda request: Reply(500) if asks_for(request) else None
    result = project.cli("sweep", "--day", "2026-12-02")
    assert (result.code, "no_tool_errors" in result.out, f"prod failed for {DAY}" in result.err) == (3, True, True)
    assert project.sql("select distinct session_id from scores order by all") == [("file",), ("kept",), ("next",)]
    assert project.sql("select complete from days order by day") == [(False,), (True,)]
    with open_instance(load_config()) as instance:
        assert instance.get_runs()[0].is_failure
        assert instance.get_materialized_partitions(dg.AssetKey("days")) == {"2026-12-02"}

    server.fault = lambda request: None
    project.run_days(DAY)
    assert project.sql("select complete, n_sessions from days order by day") == [(True, 3), (True, 1)]


def test_a_session_beside_a_day_that_was_never_read_is_not_scored_as_complete(project, server):
    sources = {"prod": server.settings(), "app": {"type": "files", "path": "traces"}}
    project.configure(sources=sources, lookback_days=1, evaluators=[{"type": "contains", "value": "Hello"}])
    project.write("a.jsonl", turn(session="file", at=f"{DAY}T23:59:00"))
    add(server, turn(session="noon") + turn(session="ends", at=f"{DAY}T23:30:00"))
    add(server, turn(session="goes on", at=f"{DAY}T23:59:00") + turn("Well?", "No", session="goes on", at="2026-12-02"))
    server.fault = lambda request: Reply(500) if asks_for(request, "2026-12-02") else None
    project.run_days(DAY)
    query = "select session_id, complete, score from sessions join scores using (session_id) order by all"
    sure = [("file", True, 1), ("noon", True, 1)]
    assert project.sql(query) == sorted([*sure, ("ends", False, None), ("goes on", False, None)])
    server.fault = lambda request: None
    project.run_days("2026-12-03")
    assert project.sql(query) == sorted([*sure, ("ends", True, 1), ("goes on", True, 0)])


def test_a_wrong_key_is_one_sentence_and_one_request(project, server):
    project.run_days(DAY)
    configure(project, server, secret_key="sk-lf-wrong-key")
    server.requests.clear()
    result = project.cli("sweep", "--day", DAY)
    assert (result.code, len(server.requests), project.sql("select complete from days")) == (2, 1, [(False,)])
    assert re.fullmatch(
        r"Source prod: Langfuse at \S+ refused the credentials: check [^.]+\.", " ".join(result.err.split())
    )
    assert not any(b"sk-lf" in path.read_bytes() for path in Path().glob("[.l]*/**/*") if path.is_file())


def test_an_outage_is_not_waited_out_for_every_day(project, server, monkeypatch):
    server.fault = lambda request: Reply(502)
    failure = project.pipeline().fetch([date(2026, 12, day) for day in range(2, 10)]).failure
    assert ("failed for 2026-12-01 to 2026-12-10" in str(failure), len(server.requests)) == (True, 4 + 9)
    monkeypatch.setattr(fetch_days, "_FAILING_SECONDS", 0)
    assert (
        str(project.pipeline().fetch([date(2026, 12, day) for day in range(2, 10)]).failure),
        len(server.requests),
    ) == (str(failure), 13 + 4)


@pytest.mark.parametrize(("failures", "failed"), [(12, ""), (10**6, "2026-12-04 to 2026-12-06")])
def test_an_outage_late_in_a_range_is_waited_out_or_keeps_the_finished_days(project, server, failures, failed):
    configure(project, server, patience=300)
    add(server, [span for day in range(1, 7) for span in turn(at=f"2026-12-0{day}T12:00:00")])
    server.fault = lambda request: Reply(502) if 3 < len(server.requests) <= 3 + failures else None
    failure = project.pipeline().fetch([date(2026, 12, day) for day in range(2, 6)]).failure
    assert (bool(failure), failed in str(failure), count(project)) == (bool(failed), True, 6 if failed else 12)
    assert len(server.requests) < 30


def test_only_a_source_that_has_delivered_is_waited_for_from_the_first_request(project, server):
    configure(project, server, patience=300)
    outcomes = []
    for failures in (retry.ATTEMPTS + 2, 0, retry.ATTEMPTS + 2):
        server.requests.clear()
        server.fault = lambda request, n=failures: Reply(502) if len(server.requests) <= n else None
        outcomes.append(project.pipeline().fetch(DAYS, refetch=True).failure is None)
    assert outcomes == [False, True, True]


def test_workers_share_the_rate_limit(project, server, monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    configure(project, server, requests_per_minute=2)
    source = Remote(load_config(), "prod", workers=3)
    source.check(), source.check()
    assert waits == [0, pytest.approx(90, abs=10)]


@pytest.mark.parametrize(
    ("reply", "code", "cause"),
    [
        (Reply(200, b"<html>Sign in</html>"), 2, "a web page"),
        (Reply(404), 2, "has no API for observations"),
        (Reply(301, b"", {"Location": "https://elsewhere.example/"}), 2, "redirects are not followed"),
        (Reply(500), 3, "keeps answering 500"),
    ],
)
def test_check_names_the_cause(project, server, reply, code, cause):
    server.fault = lambda request: reply
    result = project.cli("check")
    assert (result.code, cause in " ".join(result.err.split())) == (code, True)


def write(project, days=DAYS):
    pipeline = project.pipeline()
    return write_scores(pipeline.lake, Remote(pipeline.config, "prod"), days, pipeline.evaluator_names)


def written(server):
    return sorted(
        (each["name"], each["value"], each.get("sessionId") or each.get("observationId") or each["traceId"])
        for each in server.scores.values()
    )


CHECKS = """
from eval_pipeline import evaluator

@evaluator
def fine(session):
    return 1 / (2 - len(session.turns)) > 0

@evaluator
def quick(call):
    return 0.5
"""


@pytest.mark.parametrize("ingestion", [True, False])
def test_real_scores_of_this_source_are_written_back_once(project, server, ingestion):
    server.fault = lambda request: Reply(410) if request.path.endswith("/ingestion") and not ingestion else None
    Path("checks.py").write_text(CHECKS)
    sources = {"prod": server.settings(), "app": {"type": "files", "path": "traces"}}
    project.configure(sources=sources, lookback_days=1, evaluators=["checks:fine", "checks:quick"])
    project.write("a.jsonl", turn(session="file"))
    named, unnamed = turn(session="s", tools=["a"], **{"deployment.environment.name": "live"}), turn()
    add(server, named + unnamed)
    project.run_days(DAY)
    expected = [("fine", 1, unnamed[0]["traceId"]), ("fine", 1, "s"), ("quick", 0.5, named[2]["spanId"])]
    assert (write(project), write(project), written(server)) == (3, 0, expected)
    assert {each.get("environment") for each in server.scores.values() if "sessionId" in each} == {"live"}

    for ledger in Path("lake/_state/langfuse").rglob("*.parquet"):
        ledger.unlink()
    assert (write(project), written(server)) == (3, expected)

    add(server, turn(session="s", at="2026-12-01T13:00:00"))  # with two turns, `fine` is an error
    project.pipeline().fetch(DAYS, refetch=True)
    project.run_days(DAY)
    assert (write(project), written(server)) == (0, [expected[0], expected[2]])


def test_a_score_that_is_refused_holds_up_no_other(project, server, monkeypatch):
    add(server, turn(session="bad", tools=["a"]) + turn(session="good", tools=["a"]))
    add(server, turn(session="next", tools=["a"], at="2026-12-02T12:00:00"))
    project.run_days(DAY, "2026-12-02")
    days, problem = [*DAYS, date(2026, 12, 2)], server._problem
    monkeypatch.setattr(server, "_problem", lambda score: "No." if score["sessionId"] == "bad" else problem(score))
    with pytest.raises(IncompleteError, match="did not take 2 of 6 scores: No"):
        write(project, days)
    assert {target for _, _, target in written(server)} == {"good", "next"}
    monkeypatch.setattr(server, "_problem", problem)
    assert write(project, days) == 2


@pytest.mark.parametrize("version", [4, 3])
def test_feedback_and_annotations_become_labels(project, server, version):
    server.version = version
    spans = turn(session="s") + turn(session="s", at="2026-12-01T13:00:00")
    add(server, spans)
    given = {"timestamp": "2026-12-02T09:00:00Z", "traceId": spans[2]["traceId"]}
    for number in range(101):
        server.add_score(id=f"n{number}", name="stars", value=4, timestamp=given["timestamp"], sessionId="s")
    server.add_score(id="a", name="liked", value=0, dataType="BOOLEAN", comment="Slow.", **given)
    server.add_score(id="b", name="mood, overall", value="angry", dataType="CATEGORICAL", **given)
    server.add_score(id="c", name="judge", value=1, source="EVAL", **given)
    server.add_score(id="d", name="honest", value=1, source="ANNOTATION", authorUserId="u1", **given)
    server.add_score(id="e", name="run", value=1, timestamp=given["timestamp"], datasetRunId="r")
    project.run_days(DAY)
    assert write(project)

    def feedback(names):
        configure(project, server, feedback=names)
        return read_feedback(project.lake, Remote(load_config(), "prod"), DAYS, 1)

    assert [feedback("liked"), feedback("mood, overall"), feedback(True), feedback(True)] == [1, 1, 101, 0]
    assert project.sql(
        "select distinct kind, name, session_id, turn, passed, score, label from labels order by all"
    ) == [
        ("feedback", "liked", "s", 1, False, 0, None),
        ("feedback", "mood, overall", "s", 1, None, None, "angry"),
        ("feedback", "stars", "s", None, None, 4, None),
    ]
    (label,) = read_annotations(load_config(), "prod", None, None)
    assert (label.kind, label.name, label.annotator) == ("annotation", "honest", "u1")
    with pytest.raises(InputError, match="Did you mean 'prod'"):
        read_annotations(load_config(), "prd", None, None)


@pytest.mark.services
def test_both_ways_are_assets_and_a_refused_score_leaves_the_run_incomplete(project, server):
    configure(project, server, write_scores=True, feedback=True)
    add(server, turn(session="s", tools=["a"]))
    server.add_score(id="a", name="liked", value=1, sessionId="s", timestamp=f"{DAY}T13:00:00Z")
    refusal = Reply(207, {"successes": [], "errors": [{"id": "x", "status": 400, "message": "Not now."}]})
    server.fault = lambda request: refusal if request.method == "POST" else None
    result = project.cli("sweep", "--day", DAY, "--format", "json")
    assert (result.code, "Not now" in result.err, len(json.loads(result.out))) == (3, True, 2)
    assert project.sql("select name from labels") == [("liked",)]
    server.fault = lambda request: None
    assert write(project) == 2


def test_what_is_fetched_is_masked_and_what_is_forgotten_stays_away(project, server):
    project.configure(sources={"prod": server.settings()}, lookback_days=1, redact=True)
    spans = turn("I am ann@shop.example", session="ann@shop.example", tools=["a"])
    add(server, spans + turn(session="gone", tools=["a"]))
    project.run_days(DAY)
    assert project.cli("forget", "--session", "gone").code == 0
    project.pipeline().fetch(DAYS, refetch=True)
    project.run_days(DAY)
    assert project.sql("select input from sessions") == [("I am REDACTED_EMAIL",)]
    assert (write(project), {target for _, _, target in written(server)}) == (2, {spans[0]["traceId"]})
