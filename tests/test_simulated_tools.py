"""Simulated tools. The agents are real Strands agents on a scripted model, and the simulator is a scripted stand-in."""

import json
import re
import time
from pathlib import Path

import pytest
from pydantic import BaseModel, field_validator
from strands import tool
from strands.tools.tools import PythonAgentTool

from eval_pipeline import Case, InputError, SimulatedToolError, Suite, simulated_tool
from eval_pipeline.demo.scripted_model import Use
from eval_pipeline.models import Spending, UnreadableReplyError
from eval_pipeline.suites.simulation.state import apply_changes
from support.engine import PRICES
from support.stand_in_judge import Response, completion
from support.suites import agent, cases, look_up_and_tell, rows, sessions


class Balance(BaseModel):
    usd: int

    @field_validator("usd")
    @classmethod
    def not_negative(cls, usd):
        assert usd >= 0
        return usd


@tool
@simulated_tool(state="bank")
def deposit(usd: int) -> Balance:
    """Adds to the account."""
    raise AssertionError("the body ran")


@simulated_tool(state="bank", read_only=True)
@tool
async def balance() -> Balance:
    """Reads the account."""
    raise AssertionError("the body ran")


def reply(result=None, error=None, **more):
    return completion(json.dumps({"result": result, "error": error} | more))


def bank(prompt):
    held = json.loads(re.search("<state>(.*)</state>", prompt)[1])["usd"]
    if '<tool name="balance">' in prompt:
        return reply({"usd": held})
    held += json.loads(re.search("<call>(.*)</call>", prompt)[1])["usd"]
    return reply({"usd": held}, changes=[{"action": "set", "path": ["usd"], "value": str(held)}])


def banker():
    """Makes two deposits at once, and then reads the balance."""

    def script(messages):
        usd = int(messages[0]["content"][0]["text"])
        steps = {1: [Use("deposit", {"usd": usd})] * 2, 3: [Use("balance", {})]}
        return steps.get(len(messages)) or look_up_and_tell(messages)

    return agent(script, tools=[deposit, balance])


def accounts(*amounts):
    start = {"bank": {"usd": 100}, "diary": "unseen"}
    return [
        Case(name=f"n{n}", input=str(n), initial_state=start, expected_state=start | {"bank": {"usd": 100 + 2 * n}})
        for n in amounts
    ]


@pytest.fixture
def server(project, judge_server):
    project.configure(judge=judge_server.settings(), prices=PRICES)
    judge_server.script = bank
    return judge_server


def test_tools_share_a_state_that_belongs_to_one_trial(server):
    result = Suite(target=banker, cases=accounts(1, 2, 3), trials=2).run("r")
    assert rows(result, "evaluator, passed", "scores") == [("state_equals", True)] * 6
    assert list(result.trials.output) == [f'{{"usd":{usd}}}' for usd in (102, 102, 104, 104, 106, 106)]
    assert len(server.prompts) == 18
    assert not any("unseen" in each for each in server.prompts)
    assert {len(each.model_calls) for each in sessions(result).values()} == {3}
    assert rows(result, "purpose, count(*) over ()", "replies")[0] == ("simulated_tools", 18)


@pytest.mark.parametrize("where", ["r", "calls.json"])
def test_a_recording_is_replayed_with_its_state_and_no_model(project, server, where):
    Suite(target=banker, cases=accounts(1)).run("r")
    Path("calls.json").write_text(project.cli("sql", "from simulated_calls", "--format", "json").out)
    project.configure()
    server.requests.clear()
    result = Suite(target=banker, cases=accounts(1, 5), trials=2, simulated_tools={"replay": where}).run()
    assert rows(result, "case_name, passed") == [("n1", True)] * 2 + [("n5", False)] * 2
    assert "not in the recording" in result.trials.output[2]
    assert server.requests == []


@pytest.mark.parametrize(
    "answer",
    [
        reply({"usd": "many"}, changes=[]),
        reply({"usd": -1}, changes=[]),
        reply(changes=[]),
        reply({"usd": 1}, changes=[{"action": "remove", "path": ["nothing"], "value": ""}]),
        completion("I'd rather not.", "content_filter"),
        Response(400, {"error": {"message": "no"}}),
    ],
)
def test_a_simulator_that_fails_makes_the_trial_an_error(server, answer):
    server.script = lambda prompt: answer
    result = Suite(target=banker, cases=accounts(1)).run()
    assert rows(result, "status, ending, session_id") == [("error", "not_run", None)]
    assert "The simulated tool 'deposit' failed" in result.trials.error[0]
    assert (result.gate.verdict, len(server.requests) <= 2) == ("inconclusive", True)


def test_a_slow_simulator_is_not_the_agents_failure(server):
    server.script = lambda prompt: time.sleep(1.2) or bank(prompt)
    result = Suite(target=banker, cases=accounts(1), timeout=1, retries=0).run()
    assert rows(result, "status, ending") == [("error", "outage")]


def test_an_empty_budget_stops_the_run_and_resuming_pays_for_nothing_twice(project, server):
    project.configure(judge=server.settings(max_tokens=100), prices=PRICES)
    suite = Suite(target=banker, cases=accounts(1), concurrency=1)
    suite.spending = Spending(0.006)
    assert suite.run("r").gate.verdict == "inconclusive"
    assert 0 < len(server.requests) < 3
    assert Suite(target=banker, cases=accounts(1)).run("r").passed
    assert len(server.requests) == 3


def test_a_plain_function_gets_its_own_type_or_the_tools_error(server):
    @simulated_tool(schema={"type": "array", "items": {"$ref": "#/$defs/n"}, "$defs": {"n": {"type": "integer"}}})
    def prices(item, currency="usd"):
        """Lists an item's prices."""

    def target(case):
        try:
            return prices(case.input)
        except SimulatedToolError as error:
            return f"sorry: {error}"

    server.script = lambda prompt: (
        reply([3, 4]) if '{"item":"lamp","currency":"usd"}' in prompt else reply(error="None.")
    )
    result = Suite(target=target, cases=cases("lamp", "moon")).run()
    assert list(result.trials.output) == ["[3,4]", "sorry: None."]
    with pytest.raises(InputError, match="only within a trial"):
        prices("lamp")


def test_the_switch_simulates_an_agents_own_tools_from_their_schemas(server):
    ran = []

    @tool
    def pay(usd: int) -> Balance:
        """Pays for real."""
        ran.append("pay")

    @tool
    def clock() -> str:
        """Harmless."""
        return "noon"

    spec = {"name": "mail", "description": "Sends.", "inputSchema": {"json": {"type": "object", "required": ["to"]}}}
    mail = PythonAgentTool("mail", spec, lambda *_, **__: ran.append("mail"))
    uses = [("pay", {"usd": 5}), ("pay", {"usd": "lots"}), ("mail", {"to": "a"}), ("mail", {}), ("clock", {})]

    def target():
        return agent(
            lambda messages: "done" if messages[1:] else [Use(*each) for each in uses], tools=[pay, mail, clock]
        )

    server.script = lambda prompt: reply({"usd": 1} if '<tool name="pay">' in prompt else "sent")
    settings = {"real": ["clock"], "context": "A small shop."}
    chaos = [{"type": "truncate_fields", "tool": "mail", "max_length": 2}]
    plain, faulted = sessions(
        Suite(target=target, cases=cases("a"), evaluators=["equals"], simulated_tools=settings, chaos=chaos).run()
    ).values()
    assert ran == []
    assert [call.error is not None or call.result for call in plain.tool_calls] == [
        '{"usd":1}',
        True,
        "sent",
        True,
        "noon",
    ]
    assert faulted.tool_calls[2].result == "se"
    assert len(server.prompts) == 4
    assert all("A small shop." in each for each in server.prompts)


def test_a_cases_recorded_calls_come_before_the_simulator(server):
    server.script = lambda prompt: reply("simulated")
    both = cases("a", "b", recorded_calls=[{"name": "lookup", "arguments": {"word": "a"}, "result": "recorded"}])
    result = Suite(target=lambda: agent(), cases=both, simulated_tools=True, unrecorded_calls="run").run()
    assert list(result.trials.output) == ["recorded", "simulated"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"simulated_tools": {"tools": ["lokup"]}}, "Did you mean 'lookup'"),
        ({"simulated_tools": {"real": "lokup"}}, "Did you mean 'lookup'"),
        ({"simulated_tools": {"replay": "nothing"}}, "no run 'nothing'"),
        ({"simulated_tools": {"replay": "evals.json"}}, "cannot be read"),
        ({"target": {"type": "command", "run": "true"}}, "its real tools would run"),
        ({"target": lambda: {"trajectory": ["pay"]}, "trusted_target": True}, "The real tool 'pay' ran"),
        ({"target": lambda case: pytest.fail("it ran")}, "was not run"),
    ],
)
def test_tools_that_cannot_be_simulated_are_refused(project, server, settings, message):
    with pytest.raises(InputError, match=message):
        Suite(**{"target": lambda: agent(), "cases": cases("a"), "simulated_tools": True} | settings).run()
    assert (server.requests, project.sql("from trials")) == ([], [])


def test_a_tool_that_is_only_named_like_a_swarms_does_not_run(server):
    @tool
    def handoff_to_agent() -> str:
        """Calls a person."""
        return "real"

    def script(messages):
        return look_up_and_tell(messages) if messages[1:] else [Use("handoff_to_agent", {})]

    server.script = lambda prompt: reply("simulated")
    suite = Suite(target=lambda: agent(script, tools=[handoff_to_agent]), cases=cases("a"), simulated_tools=True)
    assert list(suite.run().trials.output) == ["simulated"]


def test_an_entry_of_the_state_may_start_as_an_empty_list(server):
    @simulated_tool(state="cart")
    def add(item: str) -> str:
        """Puts it in the cart."""

    server.script = lambda prompt: reply("ok", changes=[{"action": "append", "path": [], "value": '"hat"'}])
    case = Case(name="a", input="hat", initial_state={"cart": []}, expected_state={"cart": ["hat"]})
    assert Suite(target=lambda case: add(case.input), cases=[case]).run().passed


def test_no_model_is_refused_rather_than_scored(project):
    with pytest.raises(InputError, match="needs a model"):
        Suite(target=banker, cases=accounts(1)).run()


def test_changes_reach_any_place_in_the_state():
    state = {"orders": [{"id": 1}, {"id": 2}]}
    changes = [
        ("set", ["orders", "0", "status"], '"paid"'),
        ("remove", ["orders", "1"], ""),
        ("append", ["log", "sent"], '{"to": "a"}'),
        ("set", ["note"], "plain text"),
    ]
    apply_changes(state, [dict(zip(("action", "path", "value"), each, strict=True)) for each in changes])
    assert state == {"orders": [{"id": 1, "status": "paid"}], "log": {"sent": [{"to": "a"}]}, "note": "plain text"}
    for path in ([], ["orders", "x"], ["orders", "5", "id"], ["note", "a", "b"]):
        with pytest.raises(UnreadableReplyError):
            apply_changes(state, [{"action": "set", "path": path, "value": "1"}])
