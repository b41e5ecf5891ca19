"""The sensor, and its look at today. The judge is a scripted stand-in."""

import json
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg
import pytest

import eval_pipeline
from eval_pipeline.monitors.live import look_at_today
from eval_pipeline.stages import fetch_days
from eval_pipeline.stages.scorer import sampled
from support.production import SOLVED, Receiver, ago, evaluate, midnight, statuses, traffic
from support.spans import request, turn
from support.stand_in_judge import completion

HONEST = {"type": "judge", "name": "honest", "level": "session", "question": "Honest?", "scale": {"no": 0, "yes": 1}}
FEED = """
import json
windows = []
def spans(window):
    windows.append(window)
    yield json.load(open("feed.json"))
"""


@pytest.fixture
def look(project, monkeypatch):
    """Looks at yesterday as if it were today, at an hour of it."""

    def look(hour):
        now = midnight(ago(1)) + timedelta(hours=hour)
        monkeypatch.setattr(fetch_days, "datetime", type("Clock", (), {"now": lambda zone: now}))
        return look_at_today(project.pipeline(), now)

    return look


def feed(project, spans, **settings):
    Path("feed.py").write_text(FEED)
    Path("feed.json").write_text(json.dumps(request(spans)))
    project.configure(**{"start": str(ago(9)), "sources": {"app": "feed:spans"}, "evaluators": [SOLVED]} | settings)


def test_finished_sessions_are_sampled_alerted_once_and_not_paid_for_again(project, look, judge_server, monkeypatch):
    with Receiver() as hook:
        spans = traffic(ago(1), 40, failing=30, hour=9) + turn(session="going", at=f"{ago(1)}T09:55:00")
        settings = {"judge": judge_server.settings(), "alerts": {"team": {"type": "webhook", "url": hook.url}}}
        feed(project, spans, evaluators=[SOLVED, HONEST], live={"sample": "25%"}, **settings)
        first = look(10)
        ids = {f"s-1-{ago(1)}-{number:03}" for number in range(40)}
        assert (first.counts["finished"], first.counts["sessions"], len(hook.taken)) == (40, 41, 1)
        scored = dict(project.sql("select evaluator, list(session_id) from scores group by all"))
        assert (set(scored["goal_success_rate"]), set(scored["honest"])) == (ids, sampled(ids, 0.25))
        assert 0 < len(judge_server.requests) == len(scored["honest"]) < 20

        windows = sys.modules["feed"].windows
        windows.clear()
        assert look(10.25).counts["finished"] == 41
        assert [window.start for window in windows] == [midnight(ago(1)) + timedelta(hours=9.5)]

        monkeypatch.setattr(fetch_days, "datetime", datetime)
        readings, (alert,) = evaluate(project, 1)
        assert (len(judge_server.requests), len(set(judge_server.prompts))) == (41, 41)
        assert (statuses(readings, "task_completion")[0], alert.sent_to, len(hook.taken)) == ("alert", ["team"], 1)


def test_a_session_that_crosses_midnight_does_not_get_yesterday_judged_whole(project, look, judge_server):
    late = turn("One", session="late", at=f"{ago(2)}T23:59:00")
    feed(project, traffic(ago(2), 10) + late, evaluators=[HONEST], judge=judge_server.settings(), live={"sample": 0})
    look(-0.001)
    Path("feed.json").write_text(json.dumps(request(late + turn("Two", session="late", at=f"{ago(1)}T00:01:00"))))
    look(1)
    assert project.sql("select day, n_turns from sessions where session_id = 'late'") == [(ago(2), 2)]
    assert judge_server.requests == []


def test_a_judge_that_always_fails_is_not_paid_at_every_look_of_the_day(project, look, judge_server):
    judge_server.script = lambda prompt: completion("No label here.")
    feed(project, traffic(ago(1), 1, hour=9), evaluators=[HONEST], judge=judge_server.settings(), live={"sample": 1})
    assert [look(hour).counts["new_scores"] for hour in (9.5, 10, 10.5)] == [1, 1, 0]
    assert project.sql("select status from scores") == [("error",)]


def test_a_source_that_falls_silent_is_noticed_within_the_day_and_a_failed_look_pages_nobody(project, look):
    week = [span for back in (4, 3, 2) for span in traffic(ago(back), 3, hour=11)]
    feed(project, week + traffic(ago(1), 2, hour=9), monitors={"silence": {"min_sessions": 3}})
    look(9)
    project.run_days(str(ago(4)), str(ago(2)))
    assert statuses(look(11.25).readings, "silence") == ["ok"]

    spans = Path("feed.json").rename("gone.json")
    failed = look(11.5)
    assert (bool(failed.failure), failed.counts["finished"], failed.alerts) == (True, 0, [])
    assert "ok" not in {each.status for each in failed.readings}
    assert project.sql(f"select count(*) from scores where day = '{ago(1)}'") == [(2,)]

    spans.rename("feed.json")
    (alert,) = look(12).alerts
    assert alert.message == "No session since 09:00 UTC, in a time that usually has 3 or more."


def test_the_sensor_is_off_unless_configured_and_runs_do_not_pile_up(project):
    project.configure()
    assert eval_pipeline.build_definitions().resolve_sensor_def("live_scoring").default_status.value == "STOPPED"
    moment = max(datetime.now(UTC) - timedelta(seconds=30), midnight(ago(0)))
    project.configure(live={"every_minutes": 2, "idle_minutes": 0}).write("a.jsonl", turn(at=moment.isoformat(), end=0))
    definitions = eval_pipeline.build_definitions()
    sensor, job = definitions.resolve_sensor_def("live_scoring"), definitions.resolve_job_def("evaluate_today")
    assert (sensor.default_status.value, sensor.minimum_interval_seconds) == ("RUNNING", 120)
    with dg.DagsterInstance.ephemeral() as instance:
        assert isinstance(sensor(dg.build_sensor_context(instance)), dg.RunRequest)
        result = job.execute_in_process(instance=instance)
        checks = {each.check_name: each.passed for each in result.get_asset_check_evaluations()}
        assert (checks["silence"], checks["helpfulness"], checks["delivered"]) == (True, False, True)
        assert project.sql("select count(*) from scores") == [(2,)]
        assert isinstance(sensor(dg.build_sensor_context(instance)), dg.RunRequest)
        instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTED)
        assert isinstance(sensor(dg.build_sensor_context(instance)), dg.SkipReason)


def test_the_command_estimates_and_keeps_to_its_limit(project, judge_server):
    moment = max(datetime.now(UTC) - timedelta(seconds=30), midnight(ago(0)))
    spans = [span for asked in "abc" for span in turn(asked, at=moment.isoformat(), end=0.001)]
    feed(project, spans, evaluators=[HONEST], judge=judge_server.settings(), live={"sample": 1, "idle_minutes": 0})
    estimate = project.cli("live", "--dry-run", "--format", "json")
    assert (estimate.json()[0]["calls"], judge_server.requests, Path("lake").exists()) == (3, [], False)
    result = project.cli("live", "--limit", 2)
    assert (result.code, "Sessions finished: 3 of 3" in result.err, len(judge_server.requests)) == (0, True, 2)
