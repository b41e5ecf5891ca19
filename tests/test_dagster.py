import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import dagster as dg
import pytest

import eval_pipeline
from eval_pipeline.config import load_config
from eval_pipeline.resources.instance import new_run_id, open_instance
from eval_pipeline.times import today
from support.spans import lines, turn

ASSETS = ("spans", "sessions", "scores", "daily_scores")


def test_a_backfill_is_one_recorded_run_with_metadata_and_checks(project):
    project.configure().write("a.jsonl", lines(turn(tools=["a"]) + turn() + turn(at="2026-12-03T09:00:00")) + b"oops")
    result = project.cli("backfill", "--from", "2026-12-01", "--to", "2026-12-03", "--format", "json")
    assert (result.code, result.json()[0]["n"], "Rejected: 1" in result.err) == (0, 3, True)

    with open_instance(load_config()) as instance:
        (run,) = instance.get_runs()
        assert (run.is_success, instance.telemetry_enabled) == (True, False)
        facts = {}
        for name in ASSETS:
            records = instance.fetch_materializations(dg.AssetKey(name), limit=9, ascending=True).records
            by_day = {record.partition_key: record.asset_materialization.metadata for record in records}
            facts[name] = [
                {key: each.value for key, each in metadata.items()} for _, metadata in sorted(by_day.items())
            ]
        events = instance.all_logs(run.run_id, of_type=dg.DagsterEventType.ASSET_CHECK_EVALUATION)
    rows = {name: [day["rows"] for day in days] for name, days in facts.items()}
    assert rows == {"spans": [5, 0, 2], "sessions": [2, 0, 1], "scores": [4, 0, 2], "daily_scores": [2, 0, 2]}
    assert facts["scores"][0]["coverage"] == 1
    checks = [event.dagster_event.event_specific_data for event in events]
    assert {check.check_name: check.passed for check in checks if check.asset_key.path[0] in ASSETS} == {
        "no_rejects": False,
        "sources_read": True,
        "coverage": True,
    }


def test_a_run_whose_process_was_killed_is_ended_by_the_next_command(project):
    def status():
        with open_instance(load_config()) as other:
            return other.get_run_by_id(run_id).status.value

    with open_instance(load_config()) as instance, new_run_id(instance) as run_id:
        instance.add_run(dg.DagsterRun("evaluate_days", run_id, status=dg.DagsterRunStatus.STARTED))
        (lock,) = Path(".dagster/running").iterdir()
        assert status() == "STARTED"
    lock.touch()  # as a kill leaves it: there, and not locked
    assert (status(), lock.exists()) == ("FAILURE", False)


def test_a_sweep_takes_in_late_spans_within_the_lookback(project, caplog):
    project.configure(lookback_days=2).write(
        "1.jsonl", turn(session="old", at="2026-11-20T09:00:00") + turn(session="s")
    )
    eval_pipeline.backfill("2026-11-20", date(2026, 12, 1))
    late = turn(session="old", at="2026-11-20T10:00:00") + turn(session="s", at="2026-12-01T13:00:00")
    project.write("3.jsonl", late + turn(session="new", at="2026-12-03T09:00:00"))
    assert eval_pipeline.sweep("2026-12-03").day.dt.day.unique().tolist() == [1, 3]
    assert "backfill --from 2026-11-20 --to 2026-11-20" in caplog.text
    assert project.sql("select session_id, n_turns from sessions order by all") == [("new", 1), ("old", 1), ("s", 2)]
    result = project.cli("backfill", "--from", "2026-11-20", "--to", "2026-11-20", "--refetch")
    assert "Read 10 spans from 2 files" in result.err
    assert project.sql("select n_turns from sessions where session_id = 'old'") == [(2,)]


def test_the_default_is_yesterday_and_today_is_a_partition(project):
    yesterday = today() - timedelta(days=1)
    project.configure(start=str(yesterday)).write(
        "a.jsonl", turn(at=f"{yesterday}T09:00:00") + turn(at=f"{today()}T00:00:00")
    )
    assert project.cli("sweep").code == 0
    assert project.sql("select day from sessions") == [(yesterday,)]
    assert project.cli("sweep", "--day", today()).code == 0
    assert project.sql("select count(*) from sessions") == [(2,)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sweep", "--day", "2026-10-31"], "before `start`"),
        (["sweep", "--day", "2999-01-01"], "in the future"),
        (["sweep", "--day", "01/02/2026"], "year-month-day"),
        (["backfill", "--from", "2026-12-02", "--to", "2026-12-01"], "is after the last"),
        (["sweep", "--day", "2026-12-01"], "bad.json:1: no span could be read"),
    ],
)
def test_bad_input_is_refused(project, arguments, message):
    project.configure().write("bad.json", b"junk")
    result = project.cli(*arguments)
    assert (result.code, message in result.err, "Traceback" in result.err, Path("lake").exists()) == (
        2,
        True,
        False,
        False,
    )


def test_errors_leave_a_sweep_incomplete(project):
    Path("checks.py").write_text("from eval_pipeline import evaluator\n@evaluator\ndef odd(session): return 85")
    project.configure(evaluators=["checks:odd"]).write("a.jsonl", turn())
    result = project.cli("sweep", "--day", "2026-12-01")
    assert (result.code, "odd: 1 of 1 scores are errors" in result.err) == (3, True)


def test_the_schedule_sweeps_yesterday_and_is_on_only_when_configured(project):
    project.configure(start="2026-12-01")
    assert eval_pipeline.build_definitions().resolve_schedule_def("nightly_sweep").default_status.value == "STOPPED"
    project.configure(start="2026-12-01", schedule="30 1 * * *").write("a.jsonl", turn())
    definitions = eval_pipeline.build_definitions()
    schedule = definitions.resolve_schedule_def("nightly_sweep")
    assert (schedule.default_status.value, schedule.cron_schedule) == ("RUNNING", "30 1 * * *")

    moment = datetime(2026, 12, 3, 1, 30, tzinfo=UTC)
    context = dg.build_schedule_context(
        scheduled_execution_time=moment, repository_def=definitions.get_repository_def()
    )
    (request,) = schedule.evaluate_tick(context).run_requests
    assert definitions.resolve_job_def("evaluate_days").execute_in_process(tags=request.tags).success
    assert project.sql("select day::varchar, n_sessions from days order by day") == [
        ("2026-12-01", 1),
        ("2026-12-02", 0),
    ]


def test_definitions_load_with_no_secret_beside_a_users_own_folders(project):
    for name in ("assets", "resources"):
        Path(name).mkdir()
        Path(name, "__init__.py").write_text("raise RuntimeError('the wrong package')")
    project.configure(judge={"model": "openai:m", "base_url": "${JUDGE_URL}", "api_key": "${JUDGE_KEY}"})
    workspace = Path(__file__).parents[1] / "workspace.yaml"
    command = [sys.executable, "-m", "dagster", "definitions", "validate", "--workspace", workspace]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert not Path("lake").exists()


def test_definitions_load_with_no_configuration(project):
    definitions = eval_pipeline.build_definitions()
    dg.Definitions.validate_loadable(definitions)
    assert {spec.key.to_user_string() for spec in definitions.resolve_all_asset_specs()} >= {
        *ASSETS,
        "days",
        "alerts",
        "report",
    }
