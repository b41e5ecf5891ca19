import pytest
from hypothesis import given
from hypothesis import strategies as st

from eval_pipeline.prices import Price
from support.spans import Trace, asks, pairs, returns, said, session_of, turn

PRICES = {"small": Price(input=3, cached_input=0.3, output=15)}
CONVERSATION = turn("One", "1", ["a", "b"]) + turn("Two", "2", ["c"], at="2026-12-01T12:05:00")


@given(st.permutations(CONVERSATION + CONVERSATION[2:5]))
def test_order_and_repetition_do_not_matter(spans):
    session = session_of(spans)
    assert session == session_of(CONVERSATION)
    assert [(call.turn, call.seq, call.name) for call in session.tool_calls] == [(0, 0, "a"), (0, 1, "b"), (1, 2, "c")]
    assert (session.input, session.output, session.duration_ms) == ("One", "2", 310_000)


def test_a_root_that_has_not_ended_is_incomplete():
    session = session_of(turn("One", "1") + turn("Two", "half", at="2026-12-01T12:05:00", end=None))
    assert (session.complete, session.output, session.duration_ms) == (False, None, None)


def test_an_agent_called_from_another_service_is_complete():
    trace = Trace()
    trace.model(trace.agent(parent={"spanId": "f" * 16}))
    assert session_of(trace.spans).complete


def test_calls_in_messages_are_paired_by_id():
    trace = Trace()
    root = trace.span("POST /chat", end=9)
    history = [said("user", "Old"), said("assistant", asks("0", "old")), said("tool", returns("0", "stale"))]
    history += [said("assistant", "Old answer"), said("user", "Go")]
    wanted = said("assistant", "Looking.", *(asks(name.upper(), name, n=1) for name in "abc"))
    results = said("tool", *(returns(name.upper(), f"from {name}") for name in "cab"))
    trace.model(root, 1, 2, inputs=[said("system", "Be brief."), *history], output=wanted)
    trace.model(root, 3, 4, inputs=[*history, wanted, results], output=said("assistant", "Done"))
    session = session_of(trace.spans)
    assert [(call.name, call.arguments, call.result) for call in session.tool_calls] == [
        (name, {"n": 1}, f"from {name}") for name in "abc"
    ]
    assert (len(session.turns), session.input, session.output, session.system_prompt) == (1, "Go", "Done", "Be brief.")


def test_a_request_that_nothing_answered_is_neither_a_call_nor_an_answer():
    trace = Trace()
    trace.model(None, inputs=[said("user", "Go")], output=said("assistant", "Looking.", asks("1", "a")))
    session = session_of(trace.spans)
    assert (session.tool_calls, session.output) == ([], None)


def test_model_calls_in_traces_of_their_own_make_turns():
    one, wanted = said("user", "One"), said("assistant", asks("1", "a"))
    history = [one, wanted, said("tool", returns("1", "x")), said("assistant", "1"), said("user", "Two")]
    spans = [
        Trace().model(None, 0, 1, inputs=[one], output=wanted),
        Trace().tool(None, "a", 1, call_id="1", arguments=None, result=None),
        Trace().model(None, 2, 3, inputs=history[:3], output=history[3]),
        Trace().model(None, 9, 10, inputs=history, output=said("assistant", "2")),
    ]
    session = session_of(spans)
    assert [(each.input, each.output) for each in session.turns] == [("One", "1"), ("Two", "2")]
    assert [(call.name, call.result, call.duration_ms) for call in session.tool_calls] == [("a", "x", 500)]


def test_calls_that_start_together_keep_the_order_that_they_were_asked_in():
    trace = Trace()
    root = trace.agent()
    trace.model(root, output=said("assistant", asks("1", "z"), asks("2", "a")))
    trace.tool(root, "a", call_id="2")
    trace.tool(root, "z", call_id="1")
    assert [call.name for call in session_of(trace.spans).tool_calls] == ["z", "a"]


def test_one_event_a_message():
    trace = Trace()
    span = trace.model(None)
    span["events"] = [
        {"name": "gen_ai.system.message", "attributes": pairs({"content": "Be brief."})},
        {"name": "gen_ai.user.message", "attributes": pairs({"content": "[1, 2]"})},
        {"name": "gen_ai.choice", "attributes": pairs({"index": 0, "message": {"role": "assistant", "content": "3"}})},
    ]
    session = session_of(trace.spans)
    assert (session.system_prompt, session.input, session.output) == ("Be brief.", "[1, 2]", "3")


def test_a_call_recorded_twice_is_one_and_two_identical_calls_are_two():
    trace = Trace()
    root = trace.agent()
    trace.tool(trace.span("client", trace.tool(root, "search", 2, result=None), 2), "search", 2.1, error="down")
    trace.tool(root, "search", 4)
    trace.tool(root, "search", 5)
    trace.model(trace.model(root, 6, 8, tokens=(None, None)), 6.1, 7.9, tokens=(70, 7))
    trace.model(trace.model(root, 8, 9), 8.1, 8.9)
    session = session_of(trace.spans)
    assert [(call.result, call.error) for call in session.tool_calls] == [("ok", "down"), ("ok", None), ("ok", None)]
    assert [call.input_tokens for call in session.model_calls] == [70, 100]


def test_a_tool_that_calls_itself_is_two_calls():
    trace = Trace()
    trace.tool(trace.tool(trace.agent(), "walk", arguments={"n": 2}), "walk", 2.1, arguments={"n": 1})
    assert [call.arguments for call in session_of(trace.spans).tool_calls] == [{"n": 2}, {"n": 1}]


def test_totals_on_agents_and_wrappers_are_not_added_and_cached_tokens_count_once():
    trace = Trace()
    wrapper = trace.model(trace.agent(**{"gen_ai.usage.input_tokens": 300}), 1, 9, tokens=(300, 20))
    trace.model(wrapper, 1.1, 2, tokens=(100, 10))
    trace.model(wrapper, 3, 4, tokens=(200, 10), **{"gen_ai.usage.cache_read.input_tokens": 50})
    session = session_of(trace.spans, PRICES)
    assert (session.input_tokens, session.output_tokens, len(session.model_calls)) == (300, 20, 2)
    assert session.cost_usd == pytest.approx((250 * 3 + 50 * 0.3 + 20 * 15) / 1e6)


def test_early_strands_releases_left_cached_tokens_out():
    trace = Trace()
    old = {"gen_ai.system": "strands-agents", "gen_ai.usage.cache_read_input_tokens": 900}
    root = trace.agent()
    trace.model(root, **old, **{"gen_ai.usage.total_tokens": 1010})
    trace.model(root, 3, 4, tokens=(1000, 10), **old, **{"gen_ai.usage.total_tokens": 1010})
    assert [call.input_tokens for call in session_of(trace.spans).model_calls] == [1000, 1000]


def test_an_agents_total_counts_when_no_model_call_has_usage():
    trace = Trace()
    trace.agent(**{"gen_ai.usage.input_tokens": "300", "gen_ai.usage.output_tokens": 30})
    assert session_of(trace.spans).input_tokens == 300


def test_a_stated_cost_wins_and_an_unknown_price_is_not_zero():
    trace = Trace()
    root = trace.agent()
    trace.model(root, **{"gen_ai.usage.cost": 0.25})
    trace.model(root, 2, 3, tokens=(None, None), error="throttled")
    assert session_of(trace.spans, PRICES).cost_usd == 0.25
    trace.model(root, 4, 5, **{"gen_ai.response.model": "small-2026-11"})
    assert session_of(trace.spans, PRICES).cost_usd == pytest.approx(0.25045)
    trace.model(root, 6, 7, **{"gen_ai.request.model": "unpriced"})
    assert session_of(trace.spans, PRICES).cost_usd is None


def test_a_tools_own_records_keep_all_their_fields():
    trace, records = Trace(), '[{"text": "a", "score": 0.9}, {"type": "text", "text": "b", "rank": 2}]'
    trace.tool(trace.agent(), "search", result=records)
    assert session_of(trace.spans).tool_calls[0].result == records


def test_several_invocations_under_one_request_are_several_turns():
    trace = Trace()
    root = trace.span("conversation", end=60)
    trace.model(root, 0.1, 0.2)  # a guard, beside the agent
    trace.agent("One", "1", parent=root, start=1, end=5)
    trace.agent("Two", "2", parent=root, start=20, end=25)
    session = session_of(trace.spans)
    assert [(each.input, each.output, each.input_tokens) for each in session.turns] == [
        ("One", "1", 100),
        ("Two", "2", None),
    ]


@pytest.mark.parametrize("later_turns", [1, 2])
def test_a_tool_called_directly_before_the_first_turn_belongs_to_it(later_turns):
    spans = [Trace("2026-12-01T11:59:00").tool(None, "warm_up")]
    spans += [span for minute in range(later_turns) for span in turn(at=f"2026-12-01T12:0{minute}:00")]
    session = session_of(spans)
    assert (len(session.turns), [(call.name, call.turn) for call in session.tool_calls]) == (
        later_turns,
        [("warm_up", 0)],
    )


def test_background_work_is_no_turn():
    trace = Trace(at="2026-12-01T12:30:00")
    strands = {"gen_ai.system": "strands-agents"}
    trace.model(
        trace.span("memory.extract", attributes={"gen_ai.operation.name": "memory.extract"} | strands), **strands
    )
    session = session_of(turn() + trace.spans)
    assert (len(session.turns), session.output, session.complete) == (1, "Hello", True)


@given(
    st.lists(
        st.tuples(st.sampled_from(["agent", "model", "tool", "span"]), st.integers(-2, 7), st.integers(0, 4)),
        min_size=1,
        max_size=8,
    )
)
def test_any_tree_maps_even_with_loops_and_missing_parents(nodes):
    trace = Trace()
    for number, (kind, _, start) in enumerate(nodes):
        times = {"parent": None, "start": start, "end": start + 2}
        names = {} if kind == "model" else {"name": f"n{number}"}
        getattr(trace, kind)(**times, **names)
    for span, (_, parent, _) in zip(trace.spans, nodes, strict=True):
        span["parentSpanId"] = (
            "" if parent < 0 else trace.spans[parent]["spanId"] if parent < len(nodes) else f"f{parent:015}"
        )
    session = session_of(trace.spans)
    assert session == session_of(trace.spans[::-1])
    assert sorted(call.name for call in session.tool_calls) == [
        f"n{n}" for n, node in enumerate(nodes) if node[0] == "tool"
    ]


def test_a_very_deep_trace_needs_no_recursion():
    trace = Trace()
    parent = trace.agent()
    for depth in range(3000):
        parent = trace.span("step", parent, start=9 - depth / 1000)
    trace.tool(parent, "deep")
    assert [call.agent for call in session_of(trace.spans).tool_calls] == ["helper"]


@pytest.mark.parametrize(
    "text", ['{"title":"T","content":"body"}', '[{"type":"suv"}]', "[]", '{"role":"admin"}', '[{"a":1}]']
)
def test_json_that_someone_said_is_kept_as_it_is(text):
    trace = Trace()
    trace.model(None)["events"] = [
        {"name": "gen_ai.user.message", "attributes": pairs({"content": text})},
        {"name": "exception", "attributes": None},
        {"name": "gen_ai.choice", "attributes": {"message": text}},
    ]
    session = session_of(trace.spans)
    assert (session.input, session.output) == (text, text)


def test_events_that_cannot_be_read_leave_the_turn_incomplete():
    trace = Trace()
    trace.agent(None, None)["events"] = [{"name": 7}]
    assert not session_of(trace.spans).complete


def test_half_an_emoji_costs_only_itself():
    trace = Trace()
    trace.agent("cut \ud83d", "whole \U0001f600 \\ud83d", note="\udc00")
    session = session_of(trace.spans)
    assert (session.input, session.output, session.metadata["note"]) == (
        "cut \ufffd",
        "whole \U0001f600 \\ud83d",
        "\ufffd",
    )


@pytest.mark.parametrize("total", [None, 300])
def test_a_part_of_the_tokens_is_not_the_total(total):
    trace = Trace()
    root = trace.agent(**{"gen_ai.usage.input_tokens": total})
    trace.model(root)
    trace.model(root, 3, 4, tokens=(None, None))
    assert session_of(trace.spans + turn(at="2026-12-01T12:05:00")).input_tokens == (total and total + 100)


def test_an_unknown_trace_in_a_known_session_is_counted():
    other = Trace("2026-12-01T12:05:00")
    other.span("acme.run")
    assert session_of(turn() + other.spans).unknown_traces == 1


def test_early_strands_releases_mark_a_failed_tool_only_by_an_attribute():
    trace = Trace()
    trace.tool(trace.agent(), "pay", result="declined", **{"gen_ai.system": "strands-agents", "tool.status": "error"})
    assert session_of(trace.spans).tool_calls[0].error == "declined"


def test_a_summary_of_parallel_calls_is_no_call():
    trace = Trace()
    root = trace.agent()
    for number, name in enumerate(["a", "b", "(merged tools)"]):
        trace.tool(root, name, 2 + number, **{"gcp.vertex.agent.event_id": "e"})
    assert [call.name for call in session_of(trace.spans).tool_calls] == ["a", "b"]


@pytest.mark.parametrize("dialect", [{}, {"openinference.span.kind": "AGENT"}])
def test_message_json_that_a_length_limit_cut_is_not_an_answer(dialect):
    cut = '[{"role": "assistant", "parts": [{"type": "text", "content": "A long ans'
    assert session_of(turn(**{"gen_ai.output.messages": cut, "output.value": cut}, **dialect)).output is None


def test_a_nan_from_pythons_json_costs_only_itself():
    session = session_of(turn(score=float("nan")))
    assert (session.output, session.metadata["score"]) == ("Hello", None)


def test_a_web_request_with_the_usage_that_data_prepper_copies_to_it_is_no_model_call():
    trace = Trace()
    copied = {"gen_ai.request.model": "small", "gen_ai.usage.input_tokens": 200, "gen_ai.usage.output_tokens": 20}
    agent = trace.agent(parent=trace.span("POST /chat", end=60, attributes=copied))
    trace.model(agent), trace.model(agent, start=5, end=6)
    session = session_of(trace.spans)
    assert (session.input_tokens, session.output_tokens) == (200, 20)
