import json
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eval_pipeline import Case, InputError, Score, Turn, evaluator, not_applicable
from eval_pipeline.evaluators.catalogue import build_evaluators
from eval_pipeline.evaluators.score import Flaw
from eval_pipeline.prices import Price
from support.spans import Trace, asks, returns, said, session_of, turn


def run(entry, spans, case=None, prices=None):
    (built,) = build_evaluators([entry], Path())
    return built(session_of(spans, prices), case)


def value(entry, spans, **more):
    (score,) = run(entry, spans, **more)
    return score.score if score.status == "scored" else score.status


SCHEMA = {"type": "object", "required": ["price"], "properties": {"price": {"type": "number"}}}


@pytest.mark.parametrize(
    ("entry", "answer", "expected"),
    [
        ({"type": "equals", "value": "Yes"}, "Yes", 1),
        ({"type": "equals", "value": "Yes"}, "yes", 0),
        ({"type": "equals", "value": "Yes", "case_sensitive": False}, "yes", 1),
        ({"type": "equals", "value": {"a": 1, "b": [2]}}, '{"b": [2.0], "a": 1}', 1),
        ({"type": "equals", "value": {"a": 1}}, '{"a": true}', 0),
        ({"type": "equals", "value": 0}, "0", 1),
        ({"type": "equals", "value": 42}, "about 42", 0),
        ({"type": "equals"}, "anything", "not_applicable"),
        ({"type": "contains", "value": "refund"}, "A refund is due", 1),
        ({"type": "contains", "value": "refund"}, "A Refund is due", 0),
        ({"type": "contains", "value": "ÄRGER", "case_sensitive": False}, "kein ärger", 1),
        ({"type": "contains", "value": 555}, "It is 555.", 1),
        ({"type": "contains", "value": "x"}, "", 0),
        ({"type": "starts_with", "value": "Dear"}, "Dear you", 1),
        ({"type": "starts_with", "value": "you"}, "Dear you", 0),
        ({"type": "regex", "pattern": r"\$\d+"}, "It is $5.", 1),
        ({"type": "regex", "pattern": r"^\d+$"}, "It is 5", 0),
        ({"type": "json_schema", "schema": SCHEMA}, '{"price": 5}', 1),
        ({"type": "json_schema", "schema": SCHEMA}, '{"price": "5"}', 0),
        ({"type": "json_schema", "schema": SCHEMA}, '{"price": NaN}', 0),
        ({"type": "json_schema", "schema": SCHEMA}, "five", 0),
    ],
)
def test_output_checks(entry, answer, expected):
    assert value(entry, turn(answer=answer)) == expected


def test_a_schema_reference_is_never_fetched(judge_server, monkeypatch):
    fetched = []
    monkeypatch.setattr(judge_server.RequestHandlerClass, "do_GET", lambda handler: fetched.append(handler.path))
    entry = {"type": "json_schema", "schema": {"$ref": judge_server.settings()["base_url"]}}
    assert (value(entry, turn(answer="{}")), fetched) == ("error", [])


def test_a_schema_file_is_part_of_the_version(tmp_path):
    def version(schema):
        (tmp_path / "s.json").write_text(json.dumps(schema))
        return build_evaluators([{"type": "json_schema", "schema": "s.json"}], tmp_path)[0].version

    assert version(SCHEMA) == version(SCHEMA) != version({})


def test_a_crash_fails_an_output_check_and_missing_content_does_not():
    entry = {"type": "contains", "value": "Hello"}
    later = {"at": "2026-12-01T12:05:00"}
    assert value(entry, turn() + turn(answer=None, error="crashed", **later)) == 0
    assert value(entry, turn() + turn(**later)[1:]) == "unknown"
    assert value(entry, turn(None, None)) == "not_applicable"


def test_a_case_supplies_the_expectation():
    case = Case(name="c", input="Hi", expected_output="Hello", expected_trajectory=["a", "b"])
    assert (value("equals", turn(), case=case), value("trajectory", turn(tools="a"), case=case)) == (1, 0.5)


@pytest.mark.parametrize(
    ("expected", "called", "exact", "in_order", "any_order"),
    [
        ("abc", "abc", 1, 1, 1),
        ("aa", "aa", 1, 1, 1),
        ("aa", "a", 0.5, 0.5, 0.5),
        ("", "", 1, 1, 1),
        ("", "a", 0, 1, 1),
        ("ab", "", 0, 0, 0),
        ("ab", "abxx", 0.5, 1, 1),
        ("ab", "ba", 0, 0.5, 1),
        ("abcd", "acd", 0.25, 0.25, 0.75),
    ],
)
def test_trajectory(expected, called, exact, in_order, any_order):
    for mode, wanted in (("exact", exact), ("in_order", in_order), ("any_order", any_order)):
        (score,) = run({"type": "trajectory", "mode": mode, "expected": list(expected)}, turn(tools=called))
        assert (score.score, score.passed) == (wanted, wanted == 1), mode


@given(st.text("abc", max_size=5), st.text("abc", max_size=6))
def test_a_stricter_mode_never_passes_where_a_looser_one_fails(expected, called):
    exact, in_order, any_order = (
        value({"type": "trajectory", "mode": mode, "expected": list(expected)}, turn(tools=called))
        for mode in ("exact", "in_order", "any_order")
    )
    assert (exact == 1) == (expected == called)
    assert max(exact, in_order) <= any_order
    assert exact < 1 or in_order == 1


def test_tool_names_match_exactly():
    spans = turn(tools=["placeBid"])
    assert [value({"type": "tool_not_called", "tool": name}, spans) for name in ("placeBid", "place")] == [0, 1]
    assert [value({"type": "tool_called", "tool": name}, spans) for name in ("placeBid", "place")] == [1, 0]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("lock_cards", "unknown"), ("lokc_card", "unknown"), ("lock_card", 1), ("unlock_card", 1), ("pay_v1", 1)],
)
def test_a_misspelt_forbidden_tool_is_no_pass(name, expected):
    spans = turn(**{"gen_ai.agent.tools": json.dumps(["lock_card", "pay_v2"])})
    assert value({"type": "tool_not_called", "tool": name}, spans) == expected
    assert value({"type": "guardrail", "forbidden_tools": [name.upper()]}, spans) == expected


def test_an_incomplete_session_is_scored_only_where_it_is_settled():
    rootless = turn(tools=["a"])[1:]
    assert value({"type": "tool_called", "tool": "a"}, rootless) == 1
    assert value({"type": "tool_not_called", "tool": "a"}, rootless) == 0
    for entry in ({"type": "tool_called", "tool": "b"}, {"type": "tool_not_called", "tool": "b"}, "no_tool_errors"):
        assert value(entry, rootless) == "unknown"


def test_tool_errors():
    trace = Trace()
    trace.tool(trace.agent(), "pay", error="declined")
    failed = Score(0.0, "pay failed: declined", passed=False, flaw=Flaw("tool_error", seq=0))
    assert run("no_tool_errors", trace.spans) == [failed]
    assert value("no_tool_errors", turn()) == 1


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([{"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": 3}, {"a": 1, "b": 2}], 0),
        ([{"a": 1}, {"a": 1}, {"a": 2}], 1),
        ([None] * 3, "not_applicable"),
    ],
)
def test_tool_loops(arguments, expected):
    trace = Trace()
    root = trace.agent()
    for number, each in enumerate(arguments):
        trace.tool(root, "search", 2 + number, arguments=each)
    assert value("no_tool_loops", trace.spans) == expected


def test_limits():
    spans = turn() + turn(at="2026-12-01T13:00:00", end=4)
    prices = {"small": Price(input=1000, output=5000)}
    assert [value({"type": "latency", "max_ms": limit}, spans) for limit in (10_000, 9_999)] == [1, 0]
    assert [value({"type": "max_turns", "limit": limit}, spans) for limit in (2, 1)] == [1, 0]
    assert [value({"type": "cost", "max_usd": limit}, spans, prices=prices) for limit in (0.3, 0.29)] == [1, 0]
    assert value({"type": "cost", "max_usd": 1}, spans) == "not_applicable"


@evaluator
def tool_budget(limit: int = 8):
    return lambda session: len(session.tool_calls) <= limit


@evaluator
def is_short(each: Turn, limit: int = 3):
    return len(each.output) <= limit


@evaluator
def is_first(call, session):
    return call is session.tool_calls[0]


def test_a_users_evaluators_take_settings_at_any_level():
    spans = turn(answer="Long one", tools="ab") + turn(answer="Ok", at="2026-12-01T12:05:00")

    def scores(entry):
        return [score.score for score in run(entry, spans)]

    assert (scores(tool_budget), scores(tool_budget(1)), scores({"type": tool_budget, "limit": "2"})) == ([1], [0], [1])
    assert (scores(is_short), scores(is_short(limit=9)), scores(is_short(turns="last"))) == ([0, 1], [1, 1], [1])
    assert scores(is_first) == [1, 0]
    assert value(is_first, turn()) == "not_applicable"
    assert is_short(session_of(spans).turns[1]) is True
    with pytest.raises(InputError, match="Did you mean 'limit'"):
        tool_budget(limt=1)


@pytest.mark.parametrize(
    "answer", [float("nan"), float("inf"), 85, -0.1, "yes", None, [1], Score(7), Score(), Score(status="x")]
)
def test_an_answer_that_is_no_score_is_an_error_naming_the_evaluator(answer):
    (score,) = run(evaluator(lambda session: answer)(name="mine"), turn())
    assert (score.status, score.score, score.passed) == ("error", None, None)
    assert "'mine'" in score.reason


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (0.4, Score(0.4, passed=False)),
        (np.float32(0.5), Score(0.5, passed=True)),
        (np.True_, Score(1.0, passed=True)),
        (Score(0.2, passed=True), Score(0.2, passed=True)),
        (Score(1.0, "why", status="unknown"), Score(None, "why", status="unknown")),
        (not_applicable("half \ud83d"), Score(None, "half ?", status="not_applicable")),
    ],
)
def test_answers_are_wrapped(answer, expected):
    assert run(evaluator(lambda session: answer), turn()) == [expected]


def test_an_exception_is_an_error_with_its_place():
    (score,) = run(evaluator(lambda session: 1 / 0), turn())
    assert score.status == "error"
    assert "ZeroDivisionError: division by zero (test_code_evaluators.py:" in score.reason


def test_editing_an_evaluator_or_its_helper_rescores_and_a_comment_does_not(project):
    project.configure(evaluators=["checks:long_enough"]).write("a.jsonl", turn())
    source = "import helper\nfrom eval_pipeline import evaluator\n@evaluator\ndef long_enough(session): return {}"

    def score(test, least):
        (project.folder / "checks.py").write_text(source.format(test))
        (project.folder / "helper.py").write_text(f"def least(): return {least}")
        assert project.cli("score", "traces").code == 0
        del sys.modules["checks"], sys.modules["helper"]  # as in a new process
        return project.sql("select score, evaluator_version from scores")[0]

    first = score("len(session.output) > helper.least()", 1)
    assert score("len(session.output) > helper.least()  # why", 1) == first
    assert (first[0], score("len(session.output) > helper.least()", 100)[0]) == (1, 0)


def test_the_values_that_a_function_closes_over_are_part_of_its_version():
    def made(allowed):
        return evaluator(lambda session: session.output in allowed)().version

    assert made({"a", "b"}) == made({"b", "a"}) != made({"a"})


def test_code_with_no_file_is_versioned_by_what_it_does():
    def made(source):
        cell = {"__name__": "notebook"}
        exec(source, cell)
        return evaluator(cell["check"])().version

    source = "def least(): return {}\ndef check(session): return len(session.output) > least()"
    assert made(source.format(1)) == made(source.format(1)) != made(source.format(2))


@pytest.mark.parametrize(
    ("finish", "expected"), [("tool_calls", "not_applicable"), (None, "not_applicable"), ("stop", 1)]
)
def test_tool_checks_do_not_score_a_trace_that_cannot_show_tools(finish, expected):
    spans = [Trace().model(None, **{"gen_ai.response.finish_reasons": finish})]
    for entry in ("no_tool_errors", "no_tool_loops", {"type": "tool_not_called", "tool": "a"}):
        assert value(entry, spans) == expected


def test_a_call_whose_outcome_is_not_recorded_is_not_a_success():
    history = [said("user", "Go"), said("assistant", asks("1", "pay")), said("tool", returns("1", "Error: declined"))]
    assert (
        value("no_tool_errors", [Trace().model(None, inputs=history, output=said("assistant", "Sorry"))]) == "unknown"
    )


def test_a_crash_is_not_quick_and_a_part_of_the_cost_can_be_too_much():
    assert value({"type": "latency", "max_ms": 1e6}, turn(answer=None, error="crashed")) == 0
    trace = Trace()
    root = trace.agent()
    trace.model(root, **{"gen_ai.usage.cost": 5.0})
    trace.model(root, 3, 4)
    assert [value({"type": "cost", "max_usd": limit}, trace.spans) for limit in (1, 9)] == [0, "unknown"]


def test_one_evaluator_cannot_change_what_another_sees():
    session = session_of(turn() + turn(answer="Bye", at="2026-12-01T12:05:00"))
    evaluator(lambda session: bool(session.turns.pop()))()(session)
    assert session.output == "Bye"
