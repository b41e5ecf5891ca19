"""The monitors, from traces to readings."""

import re
from datetime import timedelta
from pathlib import Path

import pytest

import eval_pipeline
from eval_pipeline.lake.fetches import Fetch, write_fetches
from eval_pipeline.monitors.watch import Watch
from support.production import SOLVED, ago, evaluate, midnight, statuses, traffic

PRICES = {"small": {"input": 1, "output": 1}}


def configure(project, **settings):
    return project.configure(**{"start": str(ago(60)), "evaluators": [SOLVED]} | settings)


def test_each_version_is_read_apart_and_a_missing_evaluator_is_named(project):
    spans = traffic(ago(1), failing=15, version="new") + traffic(ago(1), failing=3) + traffic(ago(1), 4, 4, "tiny")
    configure(project).write("a.jsonl", spans)
    readings, (alert,) = evaluate(project, 1)
    mine = {each.agent_version: (each.status, each.value) for each in readings if each.monitor == "task_completion"}
    assert mine == {"new": ("alert", 0.5), "1": ("off_target", 0.9), "tiny": ("too_few", 0)}
    assert (
        alert.message == "The pass rate of goal_success_rate is 50.0% over 30 sessions, under its alert level of 80.0%."
    )
    assert alert.session_ids == [f"s-new-{ago(1)}-00{number}" for number in range(5)]
    idle = {each.monitor: each.message for each in readings if each.status == "not_configured"}
    assert "'faithfulness' is not configured" in idle["hallucination"]
    assert "`prices`" in idle["cost"]
    assert project.sql("select count(*) from monitors") == [(len(readings),)]

    result = project.cli("monitor", "--format", "json")
    assert (result.code, len(result.json())) == (1, len(readings))
    assert eval_pipeline.monitor(ago(1), dry_run=True).status.tolist() == [each.status for each in readings]
    assert project.cli("alerts", "--open", "--format", "json").json()[0]["alert_id"] == alert.alert_id


def test_frequent_releases_are_pooled_and_raise_one_alert(project):
    spans = []
    for back in range(9, 0, -1):
        spans += traffic(ago(back), 25, failing=1, version="large", prefix="a")
        for name, n, seconds in (("x", 7, 1), ("y", 3, 1.5)):
            spans += traffic(ago(back), n, n * (back <= 2), f"{name}{back}", seconds)
    configure(project).write("a.jsonl", spans)
    readings, (alert,) = evaluate(project, 9, 1)
    pooled = [each for each in readings if each.agent_version == "(small versions)"]
    assert statuses(pooled, "task_completion") == [*["ok"] * 6, "suspect", "alert"]  # the first day has only 10
    assert {each.monitor: (each.value, each.n_sessions) for each in pooled if each.day == ago(1)} == {
        "task_completion": (0, 10),
        "drop": (0, 10),
        "latency_p50": (1000, 10),
        "latency_p99": (1500, 10),
    }
    assert (alert.day, sorted(alert.monitors)) == (ago(1), ["drop", "task_completion"])
    assert alert.session_ids == [f"s-x1-{ago(1)}-00{number}" for number in range(5)]


def test_latency_cost_and_hallucination(project):
    honest = {"type": "contains", "value": "solved", "name": "faithfulness"}
    configure(project, prices=PRICES, evaluators=[honest], monitors={"drop": False})
    usual = [span for back in (4, 3, 2) for span in traffic(ago(back), 20, seconds=3)]
    bad = traffic(ago(1), 25, failing=10, seconds=20, tokens=400, version="2") + traffic(ago(1), 3)
    project.write("a.jsonl", usual + bad)
    readings, alerts = evaluate(project, 4, 1)
    assert statuses(readings, "latency_p50") == ["off_target"] * 3 + ["ok", "alert"]
    last = {each.monitor: each for each in readings if each.agent_version == "2"}
    assert (last["latency_p99"].value, last["hallucination"].value) == (20_000, 0.4)
    assert last["cost"].alert_level == pytest.approx(2 * 112.85e-6)
    assert sorted(sorted(each.monitors) for each in alerts) == [
        ["cost"],
        ["hallucination"],
        ["latency_p50", "latency_p99"],
    ]
    assert all(len(each.session_ids) == 5 and "-2-" in each.session_ids[0] for each in alerts)


def test_a_changed_evaluator_is_not_a_drop(project):
    configure(project, evaluators=[SOLVED | {"name": "good"}])
    project.write("a.jsonl", [span for back in (4, 3, 2, 1) for span in traffic(ago(back), 20)])
    assert statuses(evaluate(project, 4, 1)[0], "drop") == ["too_few"] * 3 + ["ok"]
    configure(project, evaluators=[SOLVED | {"name": "good", "value": "stricter"}])
    readings, alerts = evaluate(project, 1)
    assert ([(each.status, each.value) for each in readings if each.monitor == "drop"], alerts) == (
        [("too_few", 0)],
        [],
    )
    evaluate(project, 4, 2)  # which gives the last day a baseline, though it was not asked for
    assert project.sql(f"select status from monitors where monitor = 'drop' and day = '{ago(1)}'") == [("ok",)]


def test_a_day_that_is_thin_unread_or_unscored_is_never_healthy(project):
    Path("checks.py").write_text(
        "from eval_pipeline import evaluator\n@evaluator\ndef goal_success_rate(session):\n"
        "    return 1 / ('solved' in session.output)"
    )
    configure(project, evaluators=["checks:goal_success_rate"])
    project.write("a.jsonl", traffic(ago(4), 30, 5) + traffic(ago(3)) + traffic(ago(2)))
    project.run_days(str(ago(4)), str(ago(2)))
    write_fetches(
        project.lake.store, ago(3), {"app": Fetch("app", "failed", midnight(ago(1)), "", error="It is down.")}
    )
    write_fetches(project.lake.store, ago(2), {"app": Fetch("app", "updated", midnight(ago(2)) + timedelta(0.5), "")})
    result = project.cli("monitor", "--from", ago(4), "--to", ago(1), "--format", "json")
    rows = [row for row in result.json() if row["monitor"] == "task_completion"]
    assert [row["status"] for row in rows] == ["unknown"] * 4
    for row, why in zip(rows, ("Only 83.3%", "It is down", "before the day ended", "not been evaluated"), strict=True):
        assert why in row["message"]
    assert [row["status"] for row in result.json() if row["monitor"] == "silence"] == [
        "ok",
        "alert",
        "unknown",
        "unknown",
    ]
    assert project.cli("monitor", "--day", ago(4)).code == 3


def test_a_silent_source_alerts_once_unless_that_weekday_is_quiet(project):
    configure(project, evaluators=[], monitors={"silence": {"min_sessions": 6}})
    project.write("a.jsonl", [span for back in (12, 11, 9, 8, 7, 6, 5, 4) for span in traffic(ago(back), 4)])
    readings, (alert,) = evaluate(project, 12, 1)
    # Day 3 is as quiet as day 10 was. Four sessions are due on each of the next two.
    assert statuses(readings, "silence")[-4:] == ["ok", "too_few", "too_few", "alert"]
    assert alert.message == f"No session since {ago(4)}, in a time that usually has 8 or more."
    assert "ok" not in [each.status for each in readings if each.day == ago(1)]


def test_rules_in_sql(project):
    rules = {
        "stuck": {"sql": "select day, session_id, agent_version from sessions where output = 'stuck'; -- why"},
        "busy": {
            "sql": "select day, count(*) as value from sessions group by day having value > 3",
            "description": "Busy",
        },
        "dayless": {"sql": "select session_id from sessions"},
        "misspelt": {"sql": "select day from sesions"},
        "two": {"sql": "select 1; select 2"},
    }
    configure(project, monitors=rules).write("a.jsonl", traffic(ago(2), 3) + traffic(ago(1), 4, failing=2))
    readings, alerts = evaluate(project, 2, 1)
    assert statuses(readings, "stuck") == statuses(readings, "busy") == ["ok", "alert"]
    assert {each.message: (each.agent_version, len(each.session_ids)) for each in alerts} == {
        "The rule stuck is broken (2 rows).": ("1", 2),
        "Busy (1 row, value 4).": (None, 0),
    }
    broken = {each.monitor: each.message for each in readings if each.status == "unknown"}
    assert ("`day` column" in broken["dayless"], "sesions" in broken["misspelt"], "one query" in broken["two"]) == (
        True,
    ) * 3
    result = project.cli("check")
    assert result.code == 2
    assert re.match(r"evals.yaml:\d\d: the query of 'dayless' failed", result.err)

    configure(project)
    assert Watch(project.pipeline()).run([ago(2), ago(1)])[1] == []
    assert project.sql("select count(*) from monitors where monitor = 'stuck'") == [(0,)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("monitors:\n  helpfullness: {alert: 0.5}", "2: unknown monitor 'helpfullness'. Did you mean 'helpfulness'?"),
        ("monitors:\n  helpfulness:\n    alret: 0.5", "3: unknown key 'alret'. Did you mean 'alert'?"),
        ("monitors:\n  helpfulness: {alert: 80}", "2: 'alert' should be a share, such as 0.9 or 90%"),
        ("monitors:\n  helpfulness: {target: 0.5}", "2: 'target' should be at least 'alert', 0.58"),
        ("monitors:\n  mine: {evaluator: x}", "2: 'alert' is required"),
        ("monitors:\n  ../up: {sql: select 1}", "small letters"),
        ("monitors:\n  cost: 3", "2: 'cost' should be a mapping"),
        ("alerts: {type: slack, url: 'http://127.0.0.1/hush'}", "1: give the destination a name"),
        ("alerts:\n  a: {type: slak}", "2: unknown type of destination. Did you mean 'slack'?"),
        ("alerts:\n  a: {type: slack, url: hooks/hush}", "2: 'url' should be an address"),
        ("alerts:\n  a: {type: sns, topic: alerts}", "2: 'topic' should be a topic's ARN"),
        ("metrics: {namespace: AWS/Agents}", "1: 'namespace' should be"),
        ("live: {sample: 5}", "1: 'sample' should be a share"),
        ("lake: lake", "has no evaluated day yet"),
    ],
)
def test_wrong_settings_name_their_line(project, text, message):
    Path("evals.yaml").write_text(text)
    result = project.cli("monitor")
    assert (result.code, message in result.err, "hush" in result.err, Path("lake").exists()) == (2, True, False, False)


def test_the_manuals_examples_run(project, monkeypatch):
    page = (Path(__file__).parents[1] / "docs" / "monitors.md").read_text()
    (settings,), (code,) = (re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL) for kind in ("yaml", "python"))
    monkeypatch.setenv("SLACK_WEBHOOK", "http://127.0.0.1:1/unused")
    Path("evals.yaml").write_text(settings + "sources: {app: {type: files, path: traces}}")
    assert "clean_tools, big_refunds" in project.cli("check").out
    project.write("a.jsonl", traffic(ago(40), 2))  # too old for any destination, CloudWatch included
    project.run_days(str(ago(40)))
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    exec(code, names := {})
    assert names["readings"].set_index("monitor").status["big_refunds"] == "ok"
    assert names["worrying"].empty
