"""Real Strands agents with scripted models, traced by the real SDK in each of their modes."""

import asyncio

import pytest
from strands import tool
from strands.hooks import BeforeToolCallEvent
from strands.multiagent import GraphBuilder, Swarm

from eval_pipeline.demo.scripted_model import Use
from eval_pipeline.evaluators.transcript import render
from eval_pipeline.traces.mapper import map_session
from support.spans import read
from support.strands_run import MODES, as_json, mapped, recording, scripted_agent


@pytest.fixture(params=MODES)
def exporter(request):
    with recording(MODES[request.param]) as exporter:
        yield exporter


@tool
def sqrt(x: float) -> float:
    """The square root."""
    return x**0.5


@tool
def broken() -> str:
    """Always fails."""
    raise RuntimeError("the disk is on fire")


@tool
def report() -> dict:
    """Gives several blocks."""
    return {"status": "success", "content": [{"text": "one"}, {"text": "two"}, {"json": {"three": 3}}]}


@tool
async def wait(label: str, seconds: float) -> str:
    """Waits, then answers."""
    await asyncio.sleep(seconds)
    return f"{label} is done"


def usage(spans, key):
    return sum(span.attributes[f"gen_ai.usage.{key}"] for span in spans if span.name == "chat")


def test_a_conversation(exporter):
    agent = scripted_agent(
        [Use("sqrt", {"x": 9})],
        "It is 3.",
        '[{"text": "an answer that looks like blocks"}]',
        name="maths",
        tools=[sqrt, broken],
        system_prompt="Be exact.",
        trace_attributes={"user.id": "u-7", "gen_ai.agent.version": "2.1", "tier": "gold"},
    )
    agent("Root of 9?")
    agent('["not", "blocks"]')
    spans = exporter.get_finished_spans()
    session = mapped(spans)

    assert [(turn.input, turn.output) for turn in session.turns] == [
        ("Root of 9?", "It is 3."),
        ('["not", "blocks"]', '[{"text": "an answer that looks like blocks"}]'),
    ]
    (call,) = session.tool_calls
    assert (call.name, call.arguments, call.result, call.error, call.agent) == ("sqrt", {"x": 9}, "3.0", None, "maths")
    assert (session.agent, session.agent_version, session.user_id) == ("maths", "2.1", "u-7")
    assert (session.system_prompt, session.metadata["tier"], session.complete) == ("Be exact.", "gold", True)
    offered = session.turns[0].agents[0].tools
    assert [(each.name, each.description) for each in offered] == [("sqrt", "The square root."), ("broken", None)]
    assert offered[0].parameters["required"] == ["x"]
    assert [each.model for each in session.model_calls] == ["scripted"] * 3
    # The second agent span holds the total of both turns.
    assert (session.input_tokens, session.output_tokens) == (
        usage(spans, "input_tokens"),
        usage(spans, "output_tokens"),
    )


def test_results_that_come_out_of_order_stay_with_their_calls(exporter):
    uses = [
        Use("wait", {"label": label, "seconds": seconds}) for label, seconds in zip("abc", (0.03, 0.06, 0), strict=True)
    ]
    scripted_agent(uses, "Done.", tools=[wait])("Go")
    calls = mapped(exporter.get_finished_spans()).tool_calls
    assert [(call.arguments["label"], call.result) for call in calls] == [(each, f"{each} is done") for each in "abc"]


def test_every_block_of_a_result_is_kept_and_shown_to_the_judge(exporter):
    scripted_agent([Use("report", {})], "Done.", tools=[report])("Go")
    session = mapped(exporter.get_finished_spans())
    assert session.tool_calls[0].result == 'one\ntwo\n{"three":3}'
    assert 'one\ntwo\n{"three":3}' in render(session)


def test_failed_and_unknown_tools_are_errors(exporter):
    scripted_agent([Use("broken", {})], [Use("invented", {})], "Sorry.", tools=[broken])("Go")
    session = mapped(exporter.get_finished_spans())
    failed, invented = session.tool_calls
    assert "the disk is on fire" in failed.error
    assert "the disk is on fire" in failed.result
    assert "invented" in invented.error
    assert [each.name for each in session.tools] == ["broken"]


def test_a_sub_agent_has_its_own_tools(exporter):
    @tool
    def delegate(task: str) -> str:
        """Asks the specialist."""
        child = scripted_agent([Use("sqrt", {"x": 4})], "2", name="child", tools=[sqrt], system_prompt="Do sums.")
        return str(child(task))

    scripted_agent([Use("delegate", {"task": "root of 4"})], "Two.", name="parent", tools=[delegate])("Go")
    spans = exporter.get_finished_spans()
    session = mapped(spans)
    (turn,) = session.turns
    assert [(call.name, call.agent) for call in turn.tool_calls] == [("delegate", "parent"), ("sqrt", "child")]
    child = turn.agents[turn.tool_calls[1].agent_run]
    assert (child.input, child.output, child.system_prompt, child.parent) == ("root of 4", "2", "Do sums.", 0)
    assert ([each.name for each in child.tools], [each.name for each in session.tools]) == (["sqrt"], ["delegate"])
    assert (session.output, session.system_prompt, session.input_tokens) == ("Two.", None, usage(spans, "input_tokens"))
    assert '<available_tools agent="child">sqrt</available_tools>' in render(session, turn.tool_calls[1])
    assert "<tool_result" not in render(session, turn.tool_calls[1])

    # While the parent is still running, only its finished descendants have been exported.
    early = mapped(spans[: next(at for at, span in enumerate(spans) if span.name == "invoke_agent child") + 1])
    assert (len(early.turns), early.complete, early.output) == (1, False, None)


def test_a_graph_is_one_turn(exporter):
    builder = GraphBuilder()
    builder.add_node(scripted_agent("A draft.", name="writer"), "write")
    builder.add_node(scripted_agent("The final text.", name="editor"), "edit")
    builder.add_edge("write", "edit")
    builder.set_max_node_executions(5)
    builder.build()("Write a line")
    (turn,) = mapped(exporter.get_finished_spans()).turns
    assert (turn.input, turn.output) == ("Write a line", "The final text.")
    assert [run.name for run in turn.sub_agents] == ["writer", "editor"]
    (rootless,) = mapped(exporter.get_finished_spans()[:-1]).turns
    assert (rootless.input, rootless.output, rootless.complete) == ("Write a line", None, False)


def test_a_crash_is_an_error_and_no_answer(exporter):
    agent = scripted_agent("Fine.", RuntimeError("model down"))
    agent("One")
    with pytest.raises(RuntimeError):
        agent("Two")
    session = mapped(exporter.get_finished_spans())
    assert (session.output, session.turns[1].error, session.complete) == (None, "model down", True)


def test_a_missing_root_never_lets_the_previous_answer_stand_in(exporter):
    agent = scripted_agent("First answer.", "Second answer.")
    agent("One")
    agent("Two")
    session = mapped(exporter.get_finished_spans()[:-1])
    assert [(turn.input, turn.output, turn.complete) for turn in session.turns] == [
        ("One", "First answer.", True),
        ("Two", None, False),
    ]
    assert (session.output, session.complete) == (None, False)


def test_cycle_spans_can_be_filtered_out(exporter):
    scripted_agent([Use("sqrt", {"x": 9})], "It is 3.", tools=[sqrt])("Root of 9?")
    spans = exporter.get_finished_spans()
    assert mapped([span for span in spans if "cycle" not in span.name]) == mapped(spans)


def test_an_unknown_scope_name_is_mapped_by_attributes(exporter):
    scripted_agent([Use("sqrt", {"x": 9})], "It is 3.", tools=[sqrt])("Root of 9?")
    spans = exporter.get_finished_spans()
    renamed = as_json(spans).replace(b"strands.telemetry.tracer", b"acme.wrapper")
    assert map_session("s", read(renamed), {}) == mapped(spans)


@pytest.mark.parametrize("beside", [[], [Use("report", {})]])
def test_a_call_that_a_hook_blocked_was_not_run(exporter, beside):
    def block(event: BeforeToolCallEvent):
        event.cancel_tool = event.tool_use["name"] == "sqrt"

    agent = scripted_agent([Use("sqrt", {"x": 9}), *beside], "Not allowed.", tools=[sqrt, report])
    agent.hooks.add_callback(BeforeToolCallEvent, block)
    agent("Root of 9?")
    assert [call.name for call in mapped(exporter.get_finished_spans()).tool_calls] == [use.tool for use in beside]


def test_a_swarm_whose_agent_crashed_has_failed(exporter):
    Swarm([scripted_agent(RuntimeError("model down"), name="only")])("Go")
    spans = exporter.get_finished_spans()
    (turn,) = mapped(spans).turns
    assert (turn.input, turn.output, turn.error) == ("Go", None, "model down")
    assert not mapped(spans[:-1]).complete


@pytest.mark.parametrize("mode", MODES.values())
def test_redacted_content_is_absent_rather_than_text(mode):
    with recording(f"{mode},gen_ai_unredacted_attributes=") as exporter:
        scripted_agent([Use("sqrt", {"x": 9})], "It is 3.", tools=[sqrt], system_prompt="Secret.")("Root of 9?")
    session = mapped(exporter.get_finished_spans())
    (call,) = session.tool_calls
    assert (session.input, session.output, session.system_prompt, call.arguments, call.result) == (None,) * 5
    assert (call.name, session.complete) == ("sqrt", True)


def test_tool_definitions_are_read_when_switched_on():
    with recording("gen_ai_tool_definitions") as exporter:
        scripted_agent("Hello.", tools=[sqrt])("Hi")
    (definition,) = mapped(exporter.get_finished_spans()).tools
    assert (definition.description, definition.parameters["required"]) == ("The square root.", ["x"])
