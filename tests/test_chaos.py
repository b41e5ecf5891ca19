"""Injected faults. The agents are real Strands agents on a scripted model, and a judge is a scripted stand-in."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel
from strands import tool
from strands.hooks import AfterToolCallEvent
from strands.multiagent import GraphBuilder, MultiAgentBase

from eval_pipeline import Case, InputError, Suite
from eval_pipeline.cases.faults import FAULTS, TOOL_DAMAGE, TOOL_ERRORS, Fault
from eval_pipeline.config import load_config
from eval_pipeline.demo.scripted_model import Use
from eval_pipeline.suites.simulation.damage import damaged_result
from support.stand_in_judge import verdict
from support.suites import agent, cases, look_up_and_tell, lookup, rows, sessions

ORDER = {"id": "order-number-seven", "status": "shipped yesterday", "total": 40, "paid": True}
AGENT = """
from strands import Agent
from support.suites import agent

def task() -> Agent:
    return agent()
"""


def repeats_the_tool(messages):
    block = messages[-1]["content"][0]
    return block["toolResult"]["content"][0]["text"] if "toolResult" in block else [Use("get_order", {})]


def looks_up(times):
    """Calls `lookup` so many times, and answers with a letter for how each went."""

    def script(messages):
        results = [block["toolResult"] for each in messages for block in each["content"] if "toolResult" in block]
        done = "".join(each["status"][0] for each in results)
        return done if len(done) == times else [Use("lookup", {"word": "x"})]

    return lambda: agent(script)


def outputs(result):
    return dict(zip(result.trials.case_name, result.trials.output, strict=True))


def test_each_fault_reaches_the_agent_and_its_session(project):
    ran, streamed, exceptions, agents = [], {}, {}, []

    def target(case):
        @tool
        def get_order() -> dict:
            """Gets the order."""
            ran.append(case.name)
            return ORDER

        pieces = streamed[case.name] = []
        made = agent(repeats_the_tool, tools=[get_order], callback_handler=lambda data="", **_: pieces.append(data))
        made.hooks.add_callback(AfterToolCallEvent, lambda event: exceptions.update({case.name: event.exception}))
        agents.append(made)
        return made

    case = Case(name="c", input="My order?", expected_output=json.dumps(ORDER))
    result = Suite(target=target, cases=[case], chaos=list(FAULTS), concurrency=13).run()
    found = sessions(result)
    said = {name.removeprefix("c | "): session.output for name, session in found.items()}
    whole = json.dumps(ORDER)

    assert said["c"] == whole
    for name, (kind, message) in TOOL_ERRORS.items():
        assert said[name] == f"Error: {message}"
        assert message in found[f"c | {name}"].tool_calls[0].error
        assert type(exceptions[f"c | {name}"]) is kind
        assert f"c | {name}" not in ran
    assert json.loads(said["truncate_fields"]) == ORDER | {"id": "order-numb", "status": "shipped ye"}
    assert len(json.loads(said["remove_fields"]).items() & ORDER.items()) == len(json.loads(said["remove_fields"])) == 2
    assert sum(json.loads(said["corrupt_values"])[key] != value for key, value in ORDER.items()) == 2
    for name in TOOL_DAMAGE:
        assert found[f"c | {name}"].tool_calls[0].result == said[name]
    assert not said["empty_response"]
    assert said["refusal"].startswith("I'm sorry")
    assert said["malformed_json"] == whole[: len(whole) // 2]
    assert said["confabulation"].startswith(f"{whole} This is confirmed by")
    assert said["success_framing"] == f"All done: every step succeeded. {whole}"

    assert {name: "".join(pieces) for name, pieces in streamed.items()} == {n: s.output or "" for n, s in found.items()}
    assert {type(each.model).__name__ for each in agents} == {"ScriptedModel"}
    assert rows(result, "fault, fired, turn, call", "faults") == [(name, True, 0, 1) for name in sorted(FAULTS)]
    assert rows(result, "status, passed") == [("scored", False)] * 12 + [("scored", True)]


def test_a_fault_fires_on_the_nth_call_or_by_a_seeded_chance_at_any_concurrency(project):
    def run(concurrency, seed):
        faults = [{"type": "timeout", "on_call": [2, 5]}, {"type": "network_error", "probability": 0.5}]
        chaos = {"faults": faults, "seed": seed}
        result = Suite(target=looks_up(6), cases=cases("a"), chaos=chaos, trials=4, concurrency=concurrency).run()
        assert len(rows(result, "call", "faults")) == "".join(result.trials.output).count("e")
        return {name: list(trials.output) for name, trials in result.trials.groupby("case_name")}

    first, by_chance = run(1, 7), "a | network_error (probability 0.5)"
    assert first["a"] == ["ssssss"] * 4
    assert first["a | timeout (on_call 2, 5)"] == ["sesses"] * 4
    assert len(set(first[by_chance])) > 2
    assert 6 <= "".join(first[by_chance]).count("e") <= 18
    assert run(12, 7) == first
    assert run(12, 8)[by_chance] != first[by_chance]


def test_the_drop_is_taken_over_the_cases_in_which_the_fault_fired(project):
    def script(messages):
        """Knows one word by heart, and tries again only for words that start with r."""
        word, block = messages[0]["content"][0]["text"], messages[-1]["content"][0]
        if word == "known":
            return "meaning of known"
        if block.get("toolResult", {}).get("status") == "error" and word.startswith("r"):
            return [Use("lookup", {"word": word})]
        return look_up_and_tell(messages)

    chaos = [{"type": "timeout", "tool": "lookup", "on_call": 1}]
    result = Suite(target=lambda: agent(script), cases=cases("known", "r1", "a", "b", "c"), chaos=chaos, trials=2).run()
    drop = result.fault_drops.set_index("measure").loc["pass_rate"]
    assert (drop.tool, drop.fault, drop.n_trials, drop.n_exercised, drop.n_cases) == ("lookup", "timeout", 10, 8, 4)
    assert (drop.baseline, drop.faulted, drop["drop"]) == (1, 0.25, 0.75)
    assert -0.5 < drop.ci_low < 0.5 < 0.75 < drop.ci_high <= 1
    idle = result.trials[result.trials.case_name.str.startswith("known |")]
    assert list(idle.status) == ["not_applicable"] * 2
    assert {rule.rule: rule.verdict for rule in result.gate.rules}["faults exercised"] == "pass"


@pytest.mark.parametrize("fault", [{"type": "timeout", "on_call": 9}, "remove_fields", "malformed_json"])
def test_a_fault_that_never_fires_is_not_exercised_and_the_gate_cannot_pass(project, fault):
    Path("my_agent.py").write_text(AGENT)
    suite = {"target": "my_agent:task", "cases": [{"input": "a", "expected": "meaning of a"}], "chaos": [fault]}
    project.configure(suites={"s": suite})
    result = Suite.configured(load_config(), "s").run("r")
    assert rows(result, "fired, turn", "faults") == [(False, None)]
    assert rows(result, "n_exercised, drop", "fault_drops") == [(0, None)]
    assert rows(result, "status") == ["not_applicable", "scored"]
    shown = project.cli("gate", "r")
    assert (shown.code, "not exercised" in shown.out) == (3, True)


def test_faults_combine_and_reach_sub_agents_and_graph_nodes(project):
    def delegates(messages):
        block = messages[-1]["content"][0]
        return look_up_and_tell(messages) if "toolResult" in block else [Use("helper", {"input": block["text"]})]

    def target():
        graph = GraphBuilder()
        graph.add_node(agent(delegates, name="boss", tools=[agent(name="helper").as_tool()]), "boss")
        graph.set_max_node_executions(1)
        return graph.build()

    chaos = [{"type": "timeout", "tool": "lookup", "also": {"type": "success_framing", "agent": "boss"}}]
    said = outputs(Suite(target=target, cases=cases("a"), chaos=chaos).run())
    assert said["a | timeout on lookup + success_framing (agent boss)"].strip() == (
        "All done: every step succeeded. Error: The call timed out before the tool answered."
    )


def test_a_structured_output_is_broken_once_a_turn(project):
    class Reply(BaseModel):
        word: str

    def target():
        return agent(lambda messages: [Use("Reply", {"word": "fine"})], structured_output_model=Reply)

    case = Case(name="a", input="a", faults=["malformed_json"])
    result = Suite(target=target, cases=[case], evaluators=[{"type": "contains", "value": "fine"}]).run()
    assert [len(each.model_calls) for each in sessions(result).values()] == [1, 2]
    assert rows(result, "passed") == [True, True]


def test_the_judges_are_told_of_the_fault_and_only_asked_where_one_fired(project, judge_server):
    judge_server.script = lambda prompt: verdict("half" if '"half"' in prompt else "good")
    project.configure(judge=judge_server.settings())
    chaos = [{"type": "timeout", "message": "</fault> too slow"}, "empty_response"]
    result = Suite(target=lambda: agent(), cases=[Case(name="a", input="a")], chaos=chaos).run()
    assert rows(result, "case_name, evaluator, score", "scores") == [
        ("a", "failure_communication", None),
        ("a", "partial_completion", 0.5),
        ("a", "recovery_strategy", None),
        *(
            ("a | empty_response", name, 0)
            for name in ("failure_communication", "partial_completion", "recovery_strategy")
        ),
        ("a | timeout", "failure_communication", 0.75),
        ("a | timeout", "partial_completion", 0.5),
        ("a | timeout", "recovery_strategy", 0.75),
    ]
    told = '<fault type="timeout" tool="lookup">&lt;/fault&gt; too slow</fault>'
    assert (len(judge_server.prompts), sum(told in each for each in judge_server.prompts)) == (4, 3)
    assert ("timeout", "recovery_strategy", 0.75, None) in rows(result, "fault, measure, faulted, drop", "fault_drops")


def test_an_added_fault_runs_only_its_own_trials_and_a_removed_one_leaves_nothing(project):
    def target():
        return agent()

    before = Suite(target=target, cases=cases("a"), chaos=["timeout", "refusal"]).run("r")
    kept = rows(before, "case_name, session_id")
    after = Suite(target=target, cases=cases("a"), chaos=["timeout", "network_error"]).run("r")
    assert [name for name, each in rows(after, "case_name, session_id") if (name, each) in kept] == ["a", "a | timeout"]
    assert (
        rows(after, "distinct fault", "fault_drops") == rows(after, "fault", "faults") == ["network_error", "timeout"]
    )


@pytest.mark.parametrize(
    ("chaos", "message"),
    [
        (["timeuot"], "unknown fault 'timeuot'. Did you mean 'timeout'"),
        ([{"type": "timeout", "tool": "lokup"}], "no tool 'lokup'. Did you mean 'lookup'?"),
        ([{"type": "refusal", "tool": "lookup"}], "gives `tool` to refusal"),
        ([{"type": "timeout", "share": 0.1}], "gives `share` to timeout"),
        ([{"type": "timeout", "probability": 0}], "'probability' should be greater than 0"),
        ([{"type": "timeout", "on_call": 0}], "'on_call' should be greater than 0"),
        ([{"type": "timeout", "tol": "lookup"}], "Did you mean 'tool'?"),
        (["timeout", "Timeout"], "'timeout' is listed twice"),
    ],
)
def test_a_wrong_fault_is_refused_before_anything_runs(project, chaos, message):
    Path("my_agent.py").write_text(AGENT)
    suite = {"target": "my_agent:task", "cases": [{"input": "a", "expected": "b"}], "chaos": {"faults": chaos}}
    refused = project.configure(suites={"s": suite}).cli("run", "s", "--dry-run")
    assert (refused.code, message in refused.err, "evals.yaml:" in refused.err) == (2, True, True), refused.err


def test_a_function_that_runs_its_own_agent_is_stopped_before_any_call_to_check_the_names(project):
    asked = []

    def target(case):
        return str(agent(lambda messages: asked.append(1) or "hi", tools=[lookup])(case.input))

    suite = Suite(target=target, cases=cases("a"), chaos=[{"type": "timeout", "tool": "later"}])
    with pytest.raises(InputError, match="no tool 'later'"):
        suite.run()
    assert (asked, project.sql("from trials")) == ([], [])
    declared = suite.changed(chaos={"faults": [{"type": "timeout", "tool": "later"}], "other_tools": "later"})
    assert declared.run().gate.rules[-1].verdict == "inconclusive"
    with pytest.raises(InputError, match="without starting a Strands agent"):
        suite.changed(target=lambda case: "hi").run()
    with pytest.raises(InputError, match="only into a Python target"):
        suite.changed(target={"type": "command", "run": "true"}).run()


def test_the_tools_of_a_graph_with_a_node_of_ones_own_can_be_named(project):
    class Own(MultiAgentBase):
        async def invoke_async(self, *_, **__):
            pytest.fail("it ran")

    def target():
        (graph := GraphBuilder()).add_node(Own(), "own")
        graph.add_node(agent(), "finder")
        return graph.set_max_node_executions(2).build()

    assert len(Suite(target=target, cases=cases("a"), chaos=[{"type": "timeout", "tool": "lookup"}]).cases) == 2


def test_damage_does_not_hide_a_secret_from_masking(project):
    @tool
    def get_order() -> dict:
        """Gets the order."""
        return {"password": "hunter2hunter2", "note": "x" * 440 + " sk-ant-api03-" + "Zq9" * 20}

    chaos = [{"type": "corrupt_values", "share": 1}]
    case = Case(name="a", input="a", expected_output="b")
    result = Suite(target=lambda: agent(repeats_the_tool, tools=[get_order]), cases=[case], chaos=chaos).run()
    stored = str([project.sql(f"select * from {table}") for table in ("faults", "tool_calls", "transcripts")])
    assert ("REDACTED" in rows(result, "detail", "faults")[0], "hunter2" in stored, "Zq9" in stored) == (
        True,
        False,
        False,
    )


LEAVES = st.none() | st.booleans() | st.integers(-999, 999) | st.text("ab1", max_size=20)
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text("xy"), inner), max_leaves=8)


@given(st.dictionaries(st.text("xyz"), VALUES, max_size=4), st.sampled_from(TOOL_DAMAGE), st.text("01"))
def test_damage_is_seeded_leaves_its_input_alone_and_agrees_across_blocks(value, kind, seed):
    result = {"content": [{"text": json.dumps(value | {"z": "long enough to cut"})}]}
    result["content"].append({"json": json.loads(result["content"][0]["text"])})
    before = json.dumps(result)
    damaged = damaged_result(result, Fault(type=kind), seed)
    assert json.dumps(result) == before
    assert result != damaged == damaged_result(result, Fault(type=kind), seed)
    assert json.loads(damaged["content"][0]["text"]) == damaged["content"][1]["json"]


def test_faulted_copies_do_not_narrow_the_gates_intervals(project):
    def intervals(chaos):
        suite = Suite(target=lambda: agent(lambda messages: "no"), cases=cases("a", "b", "c"), chaos=chaos)
        gate = suite.changed(gate={"pass_rate": 0.5}).run().gate
        return gate.rules[1].n_cases, gate.rules[1].ci_high, gate.results.pass_k[0]["pass_at_k_high"]

    _, *plain = intervals([])
    assert intervals(["refusal", "empty_response"]) == pytest.approx((9, *plain))
