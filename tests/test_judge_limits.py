"""Throttling, rate limits, long transcripts and the provider's cache, against scripted stand-in servers."""

import json
import re
import threading
import time
from collections import Counter
from datetime import UTC, datetime
from email.utils import formatdate
from pathlib import Path

import pytest

from benchmarks import prefix_cache
from eval_pipeline import retry
from eval_pipeline.cases.case import Case
from eval_pipeline.lake import journal
from eval_pipeline.lake.journal import Journal, Paid
from eval_pipeline.lake.model_tables import VERDICTS
from eval_pipeline.models.limits import Gate
from eval_pipeline.stages.scorer import build_scorer
from eval_pipeline.stages.scores import score_days
from support.engine import DAY, HONEST, STATUSES, prepared, score, sessions
from support.spans import Trace, turn
from support.stand_in_judge import PROVIDERS, Response, verdict


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(retry, "backoff", lambda failures: 0.01 * failures)


def test_calls_in_flight_fall_to_what_the_server_takes(project, judge_server):
    places, counts = threading.Semaphore(4), Counter()

    def script(prompt):
        if not places.acquire(blocking=False):
            counts["throttled"] += 1
            return Response(429, "slow down")
        time.sleep(0.02)
        places.release()
        return verdict("yes")

    judge_server.script = script
    score(prepared(project, sessions(100), judge_server.settings(concurrency=32)))
    assert project.sql(STATUSES) == [("scored", 100)]
    assert counts["throttled"] < 100


def test_the_gate_widens_again_but_never_past_the_setting():
    gate = Gate(8)
    gate.narrow(0)
    assert gate.width == 1
    for _ in range(100):
        gate.widen()
    assert gate.width == 8


def test_every_call_waits_as_one_was_told(project, judge_server):
    times = []
    judge_server.script = lambda prompt: (
        times.append(time.monotonic())
        or (Response(429, "", {"Retry-After": 0.3}) if len(times) == 1 else verdict("yes"))
    )
    score(prepared(project, sessions(3), judge_server.settings(concurrency=1)))
    assert (len(times), times[1] - times[0] >= 0.3) == (4, True)


def test_retry_after_may_be_a_date_and_is_bounded():
    waits = [
        retry.TransientError("", each).retry_after
        for each in (formatdate(time.time() + 60), "9999", "-1", "nan", "soon")
    ]
    assert waits == [pytest.approx(60, abs=5), 120, None, None, None]


@pytest.mark.parametrize("status", [429, 500])
def test_a_server_that_is_down_is_given_up_and_every_row_is_an_error(project, judge_server, monkeypatch, status):
    monkeypatch.setattr("eval_pipeline.models.clients._FAILURES_UNTIL_DOWN", 5)
    judge_server.script = lambda prompt: Response(status, "down")
    score(prepared(project, sessions(100), judge_server.settings(concurrency=2)))
    assert (project.sql(STATUSES), len(judge_server.requests) < 150) == ([("error", 100)], True)


@pytest.mark.parametrize("limit", [{"requests_per_minute": 600}, {"tokens_per_minute": 600 * 1100, "concurrency": 1}])
def test_rate_limits_spread_the_calls(project, judge_server, limit):
    prepared(project, sessions(5), judge_server.settings(**limit))
    started, times = time.monotonic(), []
    judge_server.script = lambda prompt: times.append(time.monotonic()) or verdict("yes")
    score(project)
    assert (len(times), times[-1] - started > 0.35) == (5, True)


def long_session(result, answer="Done."):
    trace = Trace(session="long")
    root = trace.agent("Look it up.", answer)
    trace.tool(root, "small", 2, result="a small result")
    trace.tool(root, "large", 4, result=result)
    return trace.spans


@pytest.mark.parametrize(
    "said", ["Input is too long for requested model.", "prompt is too long: {} tokens > 2000 maximum"]
)
def test_a_transcript_over_the_context_is_shortened_and_the_row_says_so(project, judge_server, said):
    judge_server.script = lambda prompt: (
        Response(400, said.format(len(prompt) // 4)) if len(prompt) > 8000 else verdict("yes")
    )
    score(prepared(project, long_session("many words " * 40_000), judge_server.settings()))
    assert ("<omitted" in judge_server.prompts[-1], "a small result" in judge_server.prompts[-1]) == (True, True)
    calls = len(judge_server.requests)
    project.configure(judge=judge_server.settings(), evaluators=[HONEST | {"name": "renamed"}])
    score(project)
    assert project.sql("select score, reason like '%1 tool result was shortened%' from scores") == [(1, True)] * 2
    assert len(judge_server.requests) == calls


def test_a_stated_context_is_kept_to_for_servers_that_would_cut_silently(project, judge_server):
    score(prepared(project, long_session("many words " * 4000), judge_server.settings(context_tokens=4000)))
    (prompt,) = judge_server.prompts
    assert (4000 < len(prompt) < 9000, project.sql("select reason like '%shortened%' from scores")) == (True, [(True,)])


def test_what_is_judged_is_never_cut_so_too_long_an_answer_is_an_error(project, judge_server):
    judge_server.script = lambda prompt: Response(400, "Input is too long for requested model.")
    answer = "many words " * 2000
    score(prepared(project, long_session("a result " * 2000, answer), judge_server.settings()))
    assert all(answer.strip() in prompt for prompt in judge_server.prompts)
    assert project.sql("select status, reason like '%does not fit%' from scores") == [("error", True)]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_sessions_questions_pay_for_its_transcript_about_once(project, judge_server, provider):
    trace = Trace(session="s")
    root = trace.agent("Look it all up.", "Done.", end=100)
    for number in range(25):
        trace.tool(root, "lookup", 2 + number, result=f"row {number} " * 200)
    cache, bills, answer = set(), [], judge_server.answer
    billing = prefix_cache.automatic if provider == "openai" else prefix_cache.marked

    def cached(method, path, headers, body):
        bills.append(bill := billing(cache, json.loads(body)))
        time.sleep(0.005)
        cache.update(bill.entries)
        return answer(method, path, headers, body)

    judge_server.answer = cached
    evaluators = [HONEST | {"name": level, "level": level} for level in ("tool_call", "turn", "session")]
    judge = judge_server.settings(provider, cache_markers=provider != "openai")
    score(prepared(project, trace.spans, judge, evaluators))
    longest = max(bill.sent for bill in bills)
    assert (len(bills), sum(bill.sent for bill in bills) > 10 * longest) == (27, True)
    assert sum(bill.sent - bill.read for bill in bills) < 1.75 * longest


def test_a_lone_question_is_not_written_to_the_cache(project, judge_server):
    score(prepared(project, long_session("many words " * 1000), judge_server.settings("anthropic")))
    assert "cache_control" not in str(judge_server.requests)


def test_verdicts_are_found_once_each_in_open_closed_and_other_writers_files(project, monkeypatch):
    monkeypatch.setattr(journal, "_FILE_ROWS", 3)
    keys = [f"{number % 4:016x}{number:016x}" for number in range(10)]  # some share their start
    writer, reader = (Journal(project.lake.store, VERDICTS) for _ in range(2))
    for count, key in enumerate([*keys, keys[0]], 1):
        writer.add(Paid(key, datetime.now(UTC), "s", None, "judge", "model", "yes", None, 1, 0, 0, 1, None))
        if count % 2:
            writer.save()
            writer.refresh()
            reader.refresh()
    for each in (writer, reader):
        assert [len(each.find(key)) for key in [*keys, "0" * 31 + "f"]] == [2, *[1] * 9, 0]


def test_a_run_is_scored_apart_with_its_cases_and_again_when_one_changes(project, judge_server):
    def trial(run, case):
        marks = {"eval_pipeline.run": run, "eval_pipeline.case": case, "eval_pipeline.trial": 0}
        return turn(f"{run} {case}", "Hello", session=f"{run}-{case}", **marks)

    spans = [*sessions(1), *trial("r1", "a"), *trial("r1", "b"), *trial("r2", "a")]
    pipeline = prepared(project, spans, judge_server.settings(sample=0), ["no_tool_errors"]).pipeline()

    def score_run(*expected):
        cases = [Case(name=name, input="Hi", expected_output=each) for name, each in zip("ab", expected, strict=True)]
        scorer = build_scorer(pipeline.config, ["equals", HONEST], pipeline.lake.store, run="r1", cases=cases)
        return score_days(pipeline.lake.store, [DAY], scorer)

    assert [score(project), score_run("Hello", "Bye"), score_run("Hello", "Bye"), score(project)] == [1, 4, 0, 0]
    assert (score_run("Hello", "Hello"), len(judge_server.requests)) == (2, 2)
    assert project.sql("select run, count(*), min(score) from scores group by all order by all") == [
        ("r1", 4, 1),
        (None, 1, 1),
    ]
    assert project.sql("select distinct run from verdicts") == [("r1",)]


def test_calls_that_always_fail_at_the_end_of_one_day_do_not_stop_the_next(project, judge_server):
    judge_server.script = lambda prompt: Response(429, "no") if re.search(r"Question \d", prompt) else verdict("yes")
    spans = turn(session="a") + sessions(4) + turn("Next.", at="2026-12-02T12:00:00")
    project.configure(judge=judge_server.settings(concurrency=1), evaluators=[HONEST]).write("a.jsonl", spans)
    project.run_days("2026-12-01", "2026-12-02")
    assert project.sql(STATUSES) == [("error", 4), ("scored", 2)]


def test_a_reason_from_a_users_code_is_masked(project):
    (project.folder / "mine.py").write_text(
        "from eval_pipeline import evaluator\n@evaluator\ndef leaks(session): raise KeyError('AKIA' + 'ABCD2345' * 2)"
    )
    score(prepared(project, sessions(1), None, ["mine:leaks"]))
    ((reason,),) = project.sql("select reason from scores")
    assert ("KeyError" in reason, "AKIA" in reason) == (True, False)


def test_the_manuals_configuration_is_valid(project):
    manual = (Path(__file__).parents[1] / "docs" / "models.md").read_text()
    Path("evals.yaml").write_text(re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)[0])
    clients = project.pipeline().scorer.judging.clients  # nothing is called
    assert [(each.settings.region, each.settings.concurrency) for each in clients.values()] == [("us-east-1", 64)] * 2
