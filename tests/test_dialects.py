"""Other frameworks and containers: recordings of real runs with scripted models, and public trace files."""

import gzip
import json
from pathlib import Path

import pytest

from eval_pipeline.traces.dialects import SESSION_ID_KEYS
from eval_pipeline.traces.mapper import map_session
from support.spans import Trace, read, said, session_of
from support.strands_run import mapped, recording, scripted_agent

RECORDED = sorted((Path(__file__).parent / "recorded").glob("*.gz"))
CORPUS_FILES = [
    *("otlp/strands-qa-search.jsonl", "otlp/adk-tempo-batches.json", "jaeger/adk-helm.json"),
    *("jaeger/adk-k8s-no-tools.json", "console/langchain-traceloop-interrupted.log"),
    *(f"span-dicts/{name}-live.json" for name in ("adk", "autogen", "claude", "pydantic-ai", "smolagents")),
    *(f"span-dicts/openai-agents-{name}-{way}.json" for name in ("genai", "openinference") for way in ("live", "adot")),
    *("cloudwatch/strands-openai.json", "cloudwatch/langgraph-traceloop.json"),
    *(f"messages/tau-airline-{name}.json" for name in ("pass", "fail", "transfer")),
    *("sdk-json/any-agent-openai.json", "sdk-json/any-agent-langchain.json"),
    *("span-dicts/claude-adot.json", "opensearch/data-prepper-no-genai.ndjson"),
    *(f"langfuse/{name}.json" for name in ("autogen", "claude-agent", "crewai", "google-adk", "langgraph-python")),
    *(f"langfuse/{name}.json" for name in ("openai-agents", "pydantic-ai", "strands", "vercel-aisdk")),
]


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.name)
def test_a_recorded_conversation(path):
    spans = read(path.read_bytes())
    assert {json.loads(span.attributes).get(key) for span in spans for key in SESSION_ID_KEYS} == {"chat-1", None}
    session = map_session("s", spans, {})
    assert [(turn.input, turn.output, turn.complete) for turn in session.turns] == [
        ("Weather in Oslo?", "It is 4 degrees in Oslo.", True),
        ("And in Atlantis?", "I could not find Atlantis.", True),
    ]
    good, bad = session.tool_calls
    assert (good.name, good.arguments, good.result, good.error) == ("get_weather", {"city": "Oslo"}, "4 degrees", None)
    assert (bad.arguments, bad.error is not None) == ({"city": "Atlantis"}, True)
    assert (session.agent, session.system_prompt.splitlines()[0]) == ("forecaster", "You report the weather.")
    assert (session.input_tokens, session.output_tokens, len(session.model_calls)) == (400, 40, 4)


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.name)
def test_a_turn_that_is_still_running_never_passes_for_a_finished_one(path):
    spans = read(gzip.decompress(path.read_bytes()))  # in the order in which they ended
    spans = [span for span in spans if span.trace_id == spans[-1].trace_id]
    for count in range(1, len(spans)):
        session = map_session("s", spans[:count], {})
        assert not session.complete or (len(session.turns), session.output) == (1, "I could not find Atlantis."), count


@pytest.mark.parametrize("path", sorted(RECORDED[0].parent.glob("hand_off/*.gz")), ids=lambda path: path.name)
def test_a_hand_off_is_one_turn_that_the_second_agent_answers(path):
    (turn,) = map_session("s", read(path.read_bytes()), {}).turns
    assert (turn.input, turn.output, turn.input_tokens) == ("Weather in Oslo?", "It is 4 degrees in Oslo.", 300)
    *others, call = turn.tool_calls
    assert [each.name for each in others] == ["transfer_to_agent"] * ("adk" in path.name)  # there it is a real tool
    assert (turn.agents[0].name, call.agent) == ("desk", "forecaster")
    assert "get_weather" in [tool.name for tool in turn.agents[call.agent_run].tools]


def test_a_sub_agent_of_the_claude_agent_sdk():
    trace, task = Trace(), {"subagent_type": "adder", "prompt": "Add 1 and 2"}
    usage = {"llm.token_count.prompt": 4, "llm.token_count.prompt_details.cache_read": 900}
    root = trace.span("query", end=9, attributes={"openinference.span.kind": "AGENT"} | usage)
    call = trace.span("Agent", root, 1, 8, attributes={"openinference.span.kind": "TOOL", "input.value": task})
    trace.span("Agent", call, 2, 7, attributes={"openinference.span.kind": "AGENT", "agent.name": "Agent"})
    (turn,) = session_of(trace.spans).turns
    assert ([(run.name, run.input) for run in turn.sub_agents], turn.input_tokens) == ([("adder", "Add 1 and 2")], 904)


@pytest.mark.parametrize("name", CORPUS_FILES)
def test_public_trace_files(project, corpus, name):
    expected = json.loads((corpus / "expected.json").read_text())["traces"][f"traces/{name}"]
    assert project.cli("score", corpus / "traces" / name).code == 0
    assert project.sql("select count(*), count(distinct trace_id) from spans") == [
        (expected["spans"] or 1, expected["traces"] or 1)  # a chat transcript is stored as one span
    ]
    assert [name for (name,) in project.sql("select name from tool_calls order by start_time, seq")] == expected[
        "tool_calls"
    ]
    ((asked, answered, read_tokens, written_tokens),) = project.sql(
        "select arg_min(input, start_time), arg_max(output, start_time), sum(input_tokens), sum(output_tokens) "
        "from sessions"
    )
    assert asked is None if expected["first_user_text"] is None else expected["first_user_text"] in asked
    assert asked == expected["first_user_text"] or not expected.get("first_user_text_exact")
    assert answered is None if expected["final_answer_text"] is None else expected["final_answer_text"] in answered
    if expected["input_tokens"] is not None:
        assert (read_tokens, written_tokens) == (expected["input_tokens"], expected["output_tokens"])


@pytest.mark.parametrize("name", ["console/monocle-adk.json", "sdk-json/vercel-ai-v6-js-spans.json"])
def test_public_files_that_are_not_understood_say_so(project, corpus, name):
    result = project.cli("score", corpus / "traces" / name)
    assert result.code == 2 or "unknown dialect" in result.err
    assert project.sql("select count(score) from scores") == [(0,)]


@pytest.mark.parametrize("indent", [4, None])
def test_the_sdks_console_output(indent):
    with recording() as exporter:
        scripted_agent("Hello.", system_prompt="Be kind.")("Hi")
    spans = exporter.get_finished_spans()
    session, exact = (
        map_session("s", read("".join(span.to_json(indent) + "\n" for span in spans).encode()), {}),
        mapped(spans),
    )
    assert (session.input, session.output, session.system_prompt) == ("Hi", "Hello.", "Be kind.")
    assert (session.input_tokens, session.turns[0].trace_id) == (exact.input_tokens, exact.turns[0].trace_id)


def test_a_jaeger_export():
    def span(number, name, tags, **more):
        tags = [{"key": key, "value": value} for key, value in tags.items()]
        times = {"startTime": 1796126400_000000 + number, "duration": 2500}
        return (
            {"traceID": "abc", "spanID": str(number), "operationName": name, "tags": tags, "processID": "p"}
            | times
            | more
        )

    said = [{"fields": [{"key": "event", "value": "gen_ai.user.message"}, {"key": "content", "value": "Hi"}]}]
    spans = [
        span(1, "invoke_agent a", {"gen_ai.operation.name": "invoke_agent"}, logs=said),
        span(
            2,
            "execute_tool pay",
            {"gen_ai.operation.name": "execute_tool", "error": True},
            references=[{"spanID": "1"}],
        ),
        span(3, "broken", {}, startTime="noon"),
    ]
    process = {"serviceName": "shop", "tags": [{"key": "service.version", "value": "3"}]}
    *good, reject = read(json.dumps({"data": [{"spans": spans, "processes": {"p": process}}]}).encode())
    session = map_session("s", good, {})
    assert (session.input, session.agent_version, session.duration_ms, good[0].trace_id) == (
        "Hi",
        "3",
        2.5,
        "abc".zfill(32),
    )
    assert ([(call.name, call.error) for call in session.tool_calls], reject.location) == (
        [("pay", "error")],
        "1 (span 3)",
    )


@pytest.mark.parametrize("answer", ['{"output": "yes", "confidence": 0.9}', '{"price": 1.10}', "42", "[1, 2]"])
def test_a_structured_answer_is_not_taken_for_a_frameworks_state(answer):
    attributes = {"openinference.span.kind": "AGENT", "input.value": "Hi", "output.value": answer}
    assert session_of([Trace().span("run", attributes=attributes)]).output == answer


def test_an_input_that_is_some_object_gives_way_to_the_models_user_message():
    trace = Trace()
    root = trace.span("run", attributes={"openinference.span.kind": "AGENT", "input.value": '{"city": "Oslo"}'})
    assert session_of(trace.spans).input == '{"city": "Oslo"}'
    trace.model(root, inputs=[said("user", "Weather in Oslo?")])
    assert session_of(trace.spans).input == "Weather in Oslo?"


def test_a_page_of_langfuse_observations():
    def observation(name, kind, parent, **more):
        times = {"startTime": f"2026-12-01T12:00:0{len(name)}.000Z", "endTime": "2026-12-01T12:00:09.000Z"}
        return {"id": name, "name": name, "traceId": "t", "type": kind, "parentObservationId": parent} | times | more

    usage = {"input": 20, "input_cached_tokens": 80, "output": 5, "output_reasoning_tokens": 7, "total": 112}
    page = [
        observation("run", "SPAN", None, input='{"args": ["Pay it"]}', output="Declined.", version="7", userId="u"),
        observation("chat", "GENERATION", "run", usageDetails=usage, costDetails={"total": 0.5}, model="m"),
        observation(
            "charge",
            "TOOL",
            "run",
            input='{"sum": 5}',
            level="ERROR",
            statusMessage="no funds",
            metadata={"attributes.gen_ai.tool.call.id": "c1"},
        ),
        observation("late", "SPAN", "run", startTime="soon"),
    ]
    *good, reject = read(json.dumps({"data": page, "meta": {}}).encode())
    session = map_session("s", good, {})
    assert (session.input, session.output, session.agent_version, session.user_id) == ("Pay it", "Declined.", "7", "u")
    assert (session.input_tokens, session.model_calls[0].cached_input_tokens, session.output_tokens) == (100, 80, 12)
    assert [(call.name, call.arguments, call.error, call.call_id) for call in session.tool_calls] == [
        ("charge", {"sum": 5}, "no funds", "c1")
    ]
    assert (session.cost_usd, reject.location) == (0.5, "1 (observation 4)")


@pytest.mark.parametrize(
    "shape",
    [
        {"span.attributes.gen_ai@tool@name": "pay", "resource.attributes.service@name": "shop", "status.code": 2},
        {
            "attributes": {"gen_ai.tool.name": "pay"},
            "resource": {"attributes": {"service.name": "shop"}},
            "status": {"code": 2},
        },
        {"attributes": {"gen_ai.tool.name": "pay"}, "resource": {"service.name": "shop"}, "status": {"code": "Error"}},
    ],
    ids=["flat", "plain", "ss4o"],
)
def test_opensearch_documents(shape):
    document = {
        "traceId": "ab",
        "spanId": "cd",
        "parentSpanId": "",
        "startTime": "2026-12-01T12:00:00.123456789Z",
    } | shape
    for container in (document, {"_source": document}, {"hits": {"hits": [{"_source": document}]}}):
        (span,) = read(b'{"index": {}}\n' + json.dumps(container).encode())
        assert (span.attributes, span.resource) == (b'{"gen_ai.tool.name":"pay"}', b'{"service.name":"shop"}')
        assert (span.status, span.parent_span_id, span.start_time) == ("error", None, 1796126400_123456789)
