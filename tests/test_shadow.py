"""Shadow runs, and cases whose tools answer from a recording."""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from opentelemetry import trace
from strands import tool
from strands.multiagent import GraphBuilder, MultiAgentBase

from eval_pipeline import Case, InputError, Suite, current_trial
from eval_pipeline.cases.from_session import case_from_session
from eval_pipeline.config import load_config
from eval_pipeline.demo.scripted_model import Use
from eval_pipeline.stages.staging import store_spans
from eval_pipeline.suites.request import build_run
from eval_pipeline.times import to_ns
from eval_pipeline.traces.chat import chat_spans
from support.suites import agent, cases, rows, sessions, swarm

pytestmark = pytest.mark.usefixtures("project")
CANDIDATE = """
from strands import tool
from eval_pipeline.demo.scripted_model import Use
from support.suites import agent, look_up_and_tell

ran = []

@tool
def lookup(word: str) -> str:
    "Looks a word up."
    ran.append(word)

def same():
    return agent(tools=[lookup])

def strays():
    def script(messages):
        odd = messages[-1]["content"][0].get("text") == "then 3"
        return [Use("lookup", {"word": "other"})] if odd else look_up_and_tell(messages)
    return agent(script, tools=[lookup])
"""


@pytest.fixture
def production(project):
    """Ten sessions of two turns, an hour apart."""

    def turn(word):
        call = {"id": word, "type": "function", "function": {"name": "lookup", "arguments": json.dumps({"word": word})}}
        return [
            {"role": "user", "content": word},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": word, "content": f"recorded {word}"},
            {"role": "assistant", "content": "ok"},
        ]

    Path("candidate.py").write_text(CANDIDATE)
    project.configure(suites={"next": {"target": "candidate:same"}})
    start = to_ns(datetime(2026, 12, 1, tzinfo=UTC))
    spans = [
        span
        for n in range(10)
        for span in chat_spans(turn(f"word {n}") + turn(f"then {n}"), f"s{n}", start + n * 3600 * 10**9)
    ]
    pipeline = project.pipeline()
    pipeline.build_sessions(sorted(store_spans(pipeline.lake.store, "app", spans)))


def shadow(**options):
    run = build_run(load_config(), "next", shadow=True, **{"first": "2026-12-01", "last": "2026-12-01"} | options)
    return run.complete()


def test_an_unchanged_agent_does_not_deviate_and_runs_no_real_tool(production):
    result = shadow()
    assert (result.gate.verdict, sys.modules["candidate"].ran) == ("pass", [])
    assert [turn.output for turn in sessions(result)["s4"].turns] == ["recorded word 4", "recorded then 4"]
    assert rows(result, "session_id", "cases") == [f"s{n}" for n in range(10)]


def test_a_call_that_was_not_recorded_is_a_deviation_and_does_not_run(production, project):
    done = project.cli(
        "shadow",
        "next",
        "--target",
        "candidate:strays",
        "--from",
        "2026-12-01",
        "--to",
        "2026-12-01",
        "--name",
        "r",
        "--format",
        "json",
    )
    deviation = done.json()["rules"][1]
    assert (done.code, deviation["rule"], deviation["value"], deviation["bar"]) == (1, "deviation", 0.1, 0.02)
    assert project.sql("select reason from scores where not passed") == [
        ('In turn 1 it called lookup{"word":"other"} in place of lookup{"word":"then 3"}.',)
    ]
    assert sys.modules["candidate"].ran == []
    assert project.cli("gate", "r").code == 1
    assert shadow(name="r", target="candidate:strays", max_deviation="10%").gate.verdict == "pass"


def test_too_short_a_window_is_inconclusive(production, project):
    result = shadow(min_hours=10)
    assert (result.gate.verdict, result.gate.reason) == (
        "inconclusive",
        "window: the sessions span 9.0 hours, and 10 are needed.",
    )
    assert project.cli("gate", result.name).code == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "http://127.0.0.1:1"}, "its real tools would run"),
        ({"first": "2026-11-02", "last": "2026-11-03"}, "no complete production session"),
        ({"source": "elsewhere"}, "in 'elsewhere'"),
        ({"first": "2026-12-02"}, "is after the last"),
        ({"max_deviation": 5}, "should be a share"),
    ],
)
def test_what_cannot_be_shadowed_is_refused(production, options, message):
    with pytest.raises(InputError, match=message):
        shadow(**options)


def test_a_function_that_is_told_the_message_is_refused_before_it_runs(production):
    Path("foreign.py").write_text("import strands\ndef task(case): open('paid', 'w').close()")
    with pytest.raises(InputError, match="foreign:task was not run, as it could call real tools"):
        shadow(target="foreign:task")
    assert not Path("paid").exists()


@pytest.mark.parametrize("kind", ["function", "graph"])
@pytest.mark.parametrize(
    "settings", [{"cases": cases("a", recorded_calls=[])}, {"simulated_tools": {"replay": "a.json"}}]
)
def test_no_message_goes_to_a_part_that_no_hook_reaches(kind, settings):
    heard = []

    class Own(MultiAgentBase):
        async def invoke_async(self, task, *_, **__):
            heard.append(task)

    def target():
        (graph := GraphBuilder()).add_node(Own(), "own")
        graph.set_max_node_executions(1)
        return graph.build() if kind == "graph" else heard.append

    call = {"case_name": "a", "trial": 0, "seq": 0, "name": "t", "arguments": "{}", "result": "1", "changes": "[]"}
    Path("a.json").write_text(json.dumps([call]))
    with pytest.raises(InputError, match="which is no Strands agent"):
        Suite(**{"target": target, "cases": cases("a")} | settings).run()
    assert heard == []


def test_only_a_swarms_own_handoff_really_runs():
    @tool
    def handoff_to_agent() -> str:
        """Calls a person."""
        return "real"

    def target():
        return agent(
            lambda messages: "done" if messages[1:] else [Use("handoff_to_agent", {})], tools=[handoff_to_agent]
        )

    recorded = [{"name": "handoff_to_agent", "result": "recorded"}]
    result = Suite(target=target, cases=cases("a", recorded_calls=recorded)).run()
    assert sessions(result)["a"].tool_calls[0].result == "recorded"
    result = Suite(target=swarm, cases=cases("a", expected_output="written up", recorded_calls=recorded)).run()
    assert result.passed


def test_repeated_failed_and_unrecorded_calls():
    recorded = [
        {"name": "lookup", "arguments": {"word": "a"}, "result": "first"},
        {"name": "lookup", "arguments": {"word": "a"}, "error": "second failed"},
    ]
    case = Case(name="c", input="a", turns=["a", "a", "b"], recorded_calls=recorded)
    for unrecorded, last in (
        ("fail", "This call is not in the recording, so it has no result."),
        ("run", "meaning of b"),
    ):
        suite = Suite(target=lambda: agent(), cases=[case], evaluators=["no_tool_errors"], unrecorded_calls=unrecorded)
        calls = sessions(suite.run())["c"].tool_calls
        assert [(call.result, bool(call.error)) for call in calls] == [
            ("first", False), ("second failed", True), ("second failed", True), (last, unrecorded == "fail"),
        ]  # fmt: skip


def test_a_sub_agent_that_ran_as_a_tool_is_replayed_as_one_call():
    asked = []

    @tool
    def delegate(word: str) -> str:
        """Asks another agent."""
        asked.append(word)
        return str(agent(name="child")(word))

    def boss():
        return agent(
            lambda messages: [Use("delegate", {"word": "a"})] if len(messages) == 1 else "done", tools=[delegate]
        )

    first = Suite(target=boss, cases=[Case(name="c", input="go", expected_output="done")]).run()
    case = case_from_session(sessions(first)["c"])
    assert [call.name for call in case.recorded_calls] == ["delegate"]
    assert (rows(Suite(target=boss, cases=[case], evaluators=["matches_recording"]).run(), "passed"), asked) == (
        [True],
        ["a"],
    )


def test_another_frameworks_tool_must_ask_the_recording():
    def target(case):
        with trace.get_tracer("other").start_as_current_span(
            "execute_tool pay", attributes={"gen_ai.operation.name": "execute_tool"}
        ):
            return current_trial().recorded.answer("pay", {"amount": 5.0}) if case.input == "asks" else "paid for real"

    def run(message):
        recorded = [{"name": "pay", "arguments": {"amount": 5}, "result": "paid"}]
        case = Case(name="c", input=message, expected_output="paid", recorded_calls=recorded)
        return Suite(target=target, cases=[case], trusted_target=True).run()

    assert run("asks").passed
    with pytest.raises(InputError, match="The real tool 'pay' ran"):
        run("does not")
