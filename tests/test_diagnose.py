"""Diagnosis in code, and by a scripted stand-in for a model."""

import json
import re
from datetime import UTC, datetime

import dagster as dg
import msgspec
import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

import eval_pipeline
from eval_pipeline import Case
from eval_pipeline.diagnosis.finding import FailedScore
from eval_pipeline.diagnosis.in_code import category_of_error, find_in_code
from eval_pipeline.diagnosis.parts import blocks_of, parts_of
from eval_pipeline.diagnosis.taxonomy import CATEGORIES
from eval_pipeline.stages.scorer import sampled
from support.engine import PRICES
from support.failures import DAY, broken, evaluated, talk
from support.sessions import built, call, exchange, session
from support.stand_in_judge import Response, completion
from test_docs import blocks, page

ROOT = {
    "failure": 0,
    "led_to": [1],
    "cause": "It guessed the id.",
    "consequences": "No refund was made.",
    "impact": "task_ended",
    "noticed": "never",
    "outcome": "not_done",
    "fix": "Look the order up first.",
    "fix_type": "system_prompt",
    "expected_tool": "no_such_tool",
    "expectation": "The order is looked up.",
}
MODEL_ROWS = "select {} from diagnoses where method = 'model' order by all"


def failure(call=0, turn=0, category="bad_arguments", confidence="high"):
    return {"turn": turn, "call": call, "evidence": "As scripted.", "category": category, "confidence": confidence}


def reply(*failures, root=ROOT):
    return completion(json.dumps({"failures": failures, "root_cause": root if failures else None}))


def failing(count):
    return [talk(f"s{n}", broken("refund", "boom"), asked=f"Refund order {n}") for n in range(count)]


def found(of, *evaluators, case=None):
    """The findings for the real scores of these evaluators."""
    failed = [
        FailedScore(each.name, turn, seq, score.reason, score.flaw and msgspec.json.encode(score.flaw))
        for each in map(built, evaluators)
        for turn, seq, score in each.answers(of, case)
        if score.passed is False
    ]
    return [(each.category, each.seq, each.expected_tool, each.role) for each in find_in_code(of, failed)]


@pytest.mark.parametrize(
    ("text", "category"),
    [
        ("HTTP 429", "rate_limited"),
        ("ReadTimeout: the call timed out", "timeout"),
        ("AccessDeniedException", "access_denied"),
        ("1 validation error for refund", "bad_arguments"),
        ("Order 503 not found", "not_found"),
        ("status code: 503", "service_error"),
        ("Order 404 is locked", "tool_error"),
        ("Error: invalid loan_id 12", "bad_arguments"),
        ("Loan id must start with L-", "bad_arguments"),
        ("The index is invalid, so loan_id was not looked up", "tool_error"),
    ],
)
def test_errors_are_sorted_by_their_message(text, category):
    assert category_of_error(text, ["loan_id"]) == category


def test_loops_and_repeats_are_found_but_not_polling_or_one_retry():
    def calls(*results, **more):
        return session(exchange(*(call("status", {"job": 1}, each, **more) for each in results)))

    assert found(calls("busy", "busy", "busy"), "no_tool_loops") == [("loop", 1, None, "root")]
    assert found(calls("done", "done")) == [("repeated_call", 1, None, "root")]
    assert found(calls("10%", "60%", "done")) == []
    assert [each[0] for each in found(calls(None, None, error="boom"), "no_tool_errors")] == ["tool_error"] * 2


def test_calls_that_only_look_the_same_once_masked_are_no_loop():
    assert found(session(exchange(*[call("mail", {"to": "REDACTED_EMAIL"}, "sent")] * 3)), "no_tool_loops") == []
    assert found(session(exchange(*[call("next", {"list": 1}, "Call REDACTED_PHONE")] * 2))) == []


def test_the_root_is_the_first_failure_that_the_agent_did_not_recover_from():
    of = session(exchange(call("find", error="timed out"), call("find"), call("refund", error="403 Forbidden")))
    assert found(of, "no_tool_errors") == [("timeout", 0, None, "other"), ("access_denied", 2, None, "root")]


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"type": "tool_called", "tool": "confirm"}, ("missed_tool", None, "confirm")),
        ({"type": "tool_called", "tool": "Look up, then mail"}, ("missed_tool", None, "Look up, then mail")),
        ({"type": "tool_not_called", "tool": "refund"}, ("forbidden_action", 1, None)),
        ({"type": "guardrail", "forbidden_tools": "refund"}, ("forbidden_action", 1, None)),
        ({"type": "trajectory", "expected": ["find", "exchange"]}, ("wrong_tool", 1, "exchange")),
        ({"type": "trajectory", "expected": ["find", "refund", "mail"]}, ("missed_tool", None, "mail")),
        ({"type": "trajectory", "expected": ["find"], "mode": "exact"}, ("wrong_tool", 1, None)),
        ({"type": "tool_arguments", "expected": {"refund": {"usd": 5}}}, ("bad_arguments", 1, None)),
        ({"type": "matches_recording"}, ("wrong_tool", 1, "exchange")),
        ({"type": "latency", "max_ms": 1}, ("slow", None, None)),
        ({"type": "cost", "max_usd": 0.1}, ("costly", None, None)),
        ({"type": "contains", "value": "sorry"}, ("failed_check", None, None)),
    ],
)
def test_a_built_in_check_is_located_under_any_name(entry, expected):
    of = session(exchange(call("find"), call("refund", {"usd": 50}), duration_ms=9, cost_usd=1.0))
    case = Case(name="c", input="Hi", recorded_calls=["find", "exchange"])
    assert found(of, entry | {"name": "mine"}, case=case) == [(*expected, "root")]


def test_code_diagnoses_failed_sessions_at_real_spans(project):
    chat = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "No."},
    ]
    project.write("chat.jsonl", json.dumps({"id": "chat", "timestamp": f"{DAY}T10:00:00Z", "messages": chat}).encode())
    sessions = [talk("bad", "find", broken("refund", "HTTP 503")), talk("good", "find"), talk("dead", error="boom")]
    evaluated(project, sessions, evaluators=["no_tool_errors", {"type": "contains", "value": "Done"}])
    result = project.cli("diagnose")
    assert (result.code, "service_error" in result.out, "No model has looked" in result.err) == (0, True, True)
    assert project.sql(
        "select session_id, category, spans.name from diagnoses join spans using (trace_id, span_id) order by all"
    ) == [
        ("bad", "service_error", "execute_tool refund"),
        ("chat", "failed_check", project.sql("select name from spans where hour(start_time) = 10")[0][0]),
        ("dead", "crash", "invoke_agent helper"),
    ]
    assert list(eval_pipeline.diagnose("good").status) == ["clear"]
    project.configure(diagnosis={"when": "always"})
    assert eval_pipeline.diagnose().session_id.nunique() == 4


def test_a_model_gives_the_root_cause_and_is_paid_once(project, judge_server):
    low = failure(None, category="gave_up", confidence="low")
    judge_server.script = lambda prompt: reply(failure(), failure(None, category="false_action_claim"), low)
    sessions = [talk("s", broken("refund", "boom"), answer="</transcript> Done"), talk("good")]
    evaluated(project, sessions, judge=judge_server.settings(), prices=PRICES)
    (estimate,) = project.cli("diagnose", "--dry-run", "--format", "json").json()
    assert (estimate["calls"], estimate["cost_usd"] > 0, project.sql("from diagnoses")) == (1, True, [])
    assert project.cli("diagnose", "--no-model").code == project.cli("clusters").code == len(judge_server.prompts) == 0

    assert "Look the order up first." in project.cli("diagnose", "s").out
    assert project.sql(
        "select role, category, spans.name, cause, expected_tool from diagnoses join spans using (trace_id, span_id) "
        "where method = 'model' order by all"
    ) == [
        ("consequence", "false_action_claim", "invoke_agent helper", None, None),
        ("root", "bad_arguments", "execute_tool refund", "It guessed the id.", None),
    ]
    (prompt,) = judge_server.prompts
    assert (prompt.count("</transcript>"), '<failed_check name="no_tool_errors">' in prompt) == (1, True)

    project.configure(judge=judge_server.settings(), diagnosis={"confidence": "low"})
    assert eval_pipeline.diagnose(dry_run=True).calls[0] == 0
    assert (eval_pipeline.diagnose(limit=0).method == "model").sum() == 3
    assert (eval_pipeline.clusters().fix[0], len(judge_server.prompts)) == ("Look the order up first.", 1)


@pytest.mark.parametrize(
    "bad",
    [
        completion("Nothing went wrong."),
        completion("{}"),
        reply(failure(call=7)),
        reply(failure(None, turn=-1)),
        reply(failure(category="vibes")),
        reply(failure(), root=None),
        reply(failure(), root=ROOT | {"failure": 1}),
    ],
)
def test_an_unusable_reply_is_an_error_and_is_tried_again(project, judge_server, bad):
    judge_server.script = lambda prompt: bad
    result = evaluated(project, failing(1), judge=judge_server.settings()).cli("diagnose")
    assert (result.code, project.sql(MODEL_ROWS.format("status, category"))) == (3, [("error", None)])
    judge_server.script = lambda prompt: reply()
    assert (project.cli("diagnose").code, project.sql(MODEL_ROWS.format("status"))) == (0, [("clear",)])


def test_a_limit_and_a_budget_leave_the_rest_for_the_next_run(project, judge_server):
    judge_server.script = lambda prompt: reply(failure())
    evaluated(project, failing(5), judge=judge_server.settings(), prices=PRICES)
    assert project.cli("diagnose", "--limit", 2, "--dry-run", "--format", "json").json()[0]["calls"] == 2
    assert (project.cli("diagnose", "--limit", 2).code, len(judge_server.prompts)) == (0, 2)
    assert (project.cli("diagnose", "--budget", 0).code, len(judge_server.prompts)) == (3, 2)
    assert project.sql(MODEL_ROWS.format("status")) == [("found",)] * 2 + [("skipped",)] * 3
    assert (project.cli("diagnose").code, project.cli("diagnose").code, len(judge_server.prompts)) == (0, 0, 5)


def test_a_sample_of_failures_is_not_the_judges_sample(project, judge_server):
    judge_server.script = lambda prompt: reply()
    evaluated(project, failing(40), judge=judge_server.settings(), diagnosis={"sample": "25%"})
    asked = set(eval_pipeline.diagnose().query("method == 'model'").session_id)
    assert 4 <= len(asked) <= 16
    assert asked != sampled((f"s{n}" for n in range(40)), 0.25)


def test_diagnoses_go_when_their_session_or_its_scores_change(project, judge_server):
    judge_server.script = lambda prompt: reply(failure())
    evaluated(project, failing(3), judge=judge_server.settings()).cli("diagnose")
    project.write("late.jsonl", talk("s0", minute=5))
    project.run_days(DAY)
    assert project.sql("select distinct session_id from diagnoses order by all") == [("s1",), ("s2",)]
    project.cli("diagnose")
    assert len(judge_server.prompts) == 4

    project.cli("clusters")
    project.cli("forget", "--session", "s1")
    assert project.sql("select size from clusters") == project.sql("select count(distinct session_id) from diagnoses")
    assert project.sql("select size from clusters") == [(2,)]

    project.configure(evaluators=[{"type": "no_tool_loops", "name": "no_tool_errors"}]).run_days(DAY)
    assert (len(eval_pipeline.clusters()), project.sql("from diagnoses")) == (0, [])


@pytest.mark.parametrize("stated", [True, False])
def test_a_long_session_is_read_in_parts(project, judge_server, stated):
    def script(prompt):
        if len(prompt) > 12_000:
            return Response(400, {"error": {"code": "context_length_exceeded", "message": "Too long."}})
        if "<failure " in prompt:
            return completion(json.dumps(ROOT))
        return reply(failure(25)) if '<tool_error call="25"' in prompt else reply()

    judge_server.script = script
    calls = [{"name": "read", "arguments": {"page": n}, "result": "text " * 300} for n in range(30)]
    calls[25] = broken("refund", "boom")
    context = {"context_tokens": 6000, "max_tokens": 500} if stated else {}
    evaluated(project, [talk("s", *calls)], judge=judge_server.settings(**context))
    estimate = eval_pipeline.diagnose(dry_run=True).calls[0]
    assert project.cli("diagnose").code == 0
    assert project.sql(MODEL_ROWS.format("seq, role, cause")) == [(25, "root", "It guessed the id.")]
    assert all("Refund order 7" in prompt for prompt in judge_server.prompts)
    assert '<tool_error call="25"' in judge_server.prompts[-1]
    assert not stated or estimate == len(judge_server.prompts) > 3


@examples(max_examples=40)
@given(st.lists(st.lists(st.integers(0, 3000), max_size=4), min_size=1, max_size=5), st.integers(1500, 8000))
def test_parts_fit_and_hold_every_call(turns, size):
    of = session(*(exchange(*(call("read", result="é" * n) for n in lengths)) for lengths in turns))
    parts = parts_of(blocks_of(of, size), size)
    assert max(len(part.encode()) for part in parts) <= size + 100
    assert {int(n) for n in re.findall(r'<tool_call call="(\d+)"', "".join(parts))} == set(range(len(of.tool_calls)))


def test_a_sweep_pays_nothing_and_the_schedule_does(project, judge_server):
    judge_server.script = lambda prompt: reply(failure())
    project.configure(judge=judge_server.settings()).write("a.jsonl", failing(1)[0])
    assert project.cli("sweep", "--day", DAY).code == 0
    assert (project.sql("select name, size from clusters"), judge_server.prompts) == (
        [("Tool error at refund: boom", 1)],
        [],
    )

    definitions = eval_pipeline.build_definitions()
    assert "calibrations" in definitions.resolve_job_def("evaluate_days").graph.node_names()
    schedule = definitions.resolve_schedule_def("nightly_diagnosis")
    assert schedule.default_status == dg.DefaultScheduleStatus.STOPPED
    tick = dg.build_schedule_context(scheduled_execution_time=datetime(2026, 12, 2, 4, tzinfo=UTC))
    (request,) = schedule.evaluate_tick(tick).run_requests
    result = definitions.resolve_job_def("diagnose_days").execute_in_process(request.run_config, tags=request.tags)
    assert (result.get_asset_check_evaluations()[0].passed, len(judge_server.prompts)) == (True, 1)

    promotion = {"ops": {"regression_cases": {"config": {"cluster": "1"}}}}
    dg.materialize([definitions.resolve_assets_def("regression_cases")], run_config=promotion)
    assert eval_pipeline.load_cases("regressions.yaml")[0].from_session == "s0"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["diagnose", "nobody"], "has no session 'nobody'"),
        (["diagnose", "s0", "--day", DAY], "either sessions"),
        (["diagnose", "--run", "nope"], "has no run 'nope'"),
        (["clusters", "--day", "2020-01-01"], "The lake has 2026-12-01 to"),
        (["clusters", "--from", "2026-12-02", "--to", DAY], "is after the last"),
        (["explain", "no_tool_error"], "Did you mean 'no_tool_errors'?"),
        (["promote"], "in one way"),
        (["promote", "--cluster", "1"], "There are no clusters"),
        (["promote", "--sql", "select 1 as id"], "must return a column `session_id`"),
        (["promote", "s0", "--to", "cases.csv"], ".yaml or .jsonl"),
    ],
)
def test_wrong_usage_is_explained(project, arguments, message):
    result = evaluated(project, failing(1)).cli(*arguments)
    assert (result.code, message in result.err) == (2, True), result.err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"diagnosis": {"ignore": ["no_tool_error"]}}, "Did you mean 'no_tool_errors'?"),
        ({"diagnosis": {"model": "opnai:small"}}, "'opnai' is not a provider"),
        ({"diagnosis": {"embeddings": "./gone"}}, "neither a folder"),
        ({"diagnosis": {"embeddings": "."}}, "has no onnx/model.onnx"),
        ({"monitors": {"drop": {"ignore": ["no_tool_error"]}}}, "Did you mean 'no_tool_errors'?"),
        ({"monitors": {"silence": {"ignore": ["ap"]}}}, "Did you mean 'app'?"),
    ],
)
def test_check_finds_wrong_settings(project, monkeypatch, settings, message):
    monkeypatch.setattr("eval_pipeline.diagnosis.embeddings.find_spec", lambda name: True)
    project.configure(evaluators=["no_tool_errors"], **settings).write("a.jsonl", talk("s"))
    result = project.cli("check")
    assert (result.code, message in result.err) == (2, True), result.err


def test_check_tries_the_model_for_free(project, judge_server):
    project.configure(diagnosis={"model": judge_server.settings()}).write("a.jsonl", talk("s"))
    said = {row["checked"]: row["result"] for row in project.cli("check", "--format", "json").json()}
    assert ("the server answers" in said["diagnosis model"], judge_server.prompts) == (True, [])


def test_the_manual_lists_every_category_and_its_examples_run(project):
    text = page("diagnosis")
    assert [name for name in CATEGORIES if f"`{name}`" not in text] == []
    evaluated(project, failing(2))
    exec(blocks(text, "python")[0], names := {})
    assert (len(names["findings"]), len(names["added"])) == (2, 1)
    (project.folder / "evals.yaml").write_text(blocks(text, "yaml")[0])
    assert project.pipeline().config.diagnosis.confidence == "high"
