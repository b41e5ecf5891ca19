"""A user's own dialect, and frameworks that no dialect describes."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from support.spans import Trace, said, session_of, turn

ROOT = Path(__file__).parents[1]
ACME = """
def acme(span):
    if span.name == "acme.run":
        said = span.attributes
        return {"kind": "agent", "input": said["q"], "output": said["a"], "session_id": said["ticket"]}
    if span.name == "acme.step":
        return {"kind": "tool", "tool": "pay", "arguments": '{"sum": 5}', "error": "declined"}
"""


def acme_turn(asked, at):
    trace = Trace(at)
    trace.span("acme.step", trace.span("acme.run", end=5, attributes={"q": asked, "a": "No.", "ticket": 7}), 1, 2)
    return trace.spans


def configure(project, code):
    sys.modules.pop("mine", None)
    shutil.rmtree(project.folder / "__pycache__", ignore_errors=True)
    (project.folder / "mine.py").write_text(code)
    return project.configure(dialects=["mine:acme"])


def test_a_function_reads_spans_and_an_edit_maps_them_again(project):
    spans = acme_turn("Pay", "2026-12-01T12:00") + acme_turn("Again", "2026-12-01T12:01")
    project.write("a.jsonl", spans + turn(session="known"))
    assert configure(project, ACME).run_days("2026-12-01")["mapped"] == 2
    session = project.lake.session("7")
    assert [(each.input, each.output) for each in session.turns] == [("Pay", "No."), ("Again", "No.")]
    assert [(call.name, call.arguments, call.error) for call in session.tool_calls] == [
        ("pay", {"sum": 5}, "declined")
    ] * 2
    assert project.lake.session("known").output == "Hello"
    assert configure(project, f"# a comment\n{ACME}").run_days("2026-12-01")["mapped"] == 0
    configure(project, ACME.replace('said["ticket"]', '"t-" + said["q"]')).run_days("2026-12-01")
    for table in ("sessions", "scores"):
        assert project.sql(f"select distinct session_id from {table} order by 1") == [
            ("known",),
            ("t-Again",),
            ("t-Pay",),
        ]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("span.attributes['gone']", "The dialect 'mine:acme' raised KeyError: 'gone' (mine.py:2) for the span"),
        ("{'kind': 'tool', 'argument': 1}", "Did you mean 'arguments'?"),
        ("{'kind': 'llm'}", "returned a wrong value (Invalid enum value 'llm'"),
        ("'agent'", "returned str, not a dict or None"),
    ],
)
def test_a_faulty_function_is_named_and_nothing_is_scored(project, body, message):
    configure(project, f"def acme(span):\n    return {body}\n")
    result = project.cli("score", project.write("a.jsonl", turn()))
    assert (result.code, project.sql("select count(*) from scores")) == (2, [(0,)])
    assert message in " ".join(result.err.split())


def test_a_misspelt_function_is_refused_with_its_line(project):
    result = configure(project, "def acne(span): ...").cli("score", project.write("a.jsonl", turn()))
    assert result.code == 2
    assert "evals.yaml:" in result.err
    assert "Did you mean 'acne'?" in result.err


def test_the_manual_shows_the_example():
    example = (ROOT / "examples" / "dialect" / "monocle_dialect.py").read_text()
    assert example[example.index("def monocle") :] in (ROOT / "docs" / "dialects.md").read_text()


def test_the_example_reads_monocle(project, corpus):
    name = "traces/console/monocle-adk.json"
    expected = json.loads((corpus / "expected.json").read_text())["traces"][name]
    shutil.copy(ROOT / "examples" / "dialect" / "monocle_dialect.py", project.folder)
    assert project.configure(dialects=["monocle_dialect:monocle"]).cli("score", corpus / name).code == 0
    ((asked, answer, tokens),) = project.sql("select input, output, input_tokens from sessions")
    assert (expected["first_user_text"] in asked, expected["final_answer_text"] in answer) == (True, True)
    assert (tokens, project.sql("select name from tool_calls")) == (expected["input_tokens"], [("adk_book_hotel_5",)])


CALL = {"id": "c", "type": "function", "function": {"name": "pay", "arguments": '{"sum": 5}'}}
ASKED = [{"role": "user", "content": "Pay it"}]
TOLD = [*ASKED, {"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "tool_call_id": "c", "content": "paid"}]
USAGE = {"prompt_tokens": 100, "completion_tokens": 10}


def completion(**message):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", **message}}
    return {"model": "m", "choices": [choice], "usage": USAGE}


def assert_paid(spans):
    session = session_of(spans)
    assert (session.input, session.output, session.input_tokens, session.complete) == ("Pay it", "Done.", 200, True)
    assert [(call.name, call.arguments, call.result) for call in session.tool_calls] == [("pay", {"sum": 5}, "paid")]


def test_an_unseen_framework_that_names_its_kinds_of_span():
    def facts(kind, given, answer):
        return {"acme.spanType": json.dumps(kind), "acme.spanInputs": given, "acme.spanOutputs": answer}

    trace = Trace()
    root = trace.span("run", end=9, attributes=facts("AGENT", {"question": "Pay it"}, '"Done."'))
    trace.span("llm", root, 1, 2, attributes=facts("CHAT_MODEL", {"messages": ASKED}, completion(tool_calls=[CALL])))
    trace.span("pay", root, 3, 4, attributes=facts("TOOL", {"sum": 5}, '"paid"'))
    trace.span("llm", root, 5, 6, attributes=facts("CHAT_MODEL", {"messages": TOLD}, completion(content="Done.")))
    assert_paid(trace.spans)


def test_an_unseen_framework_that_only_records_messages():
    trace = Trace()
    root = trace.span("POST /chat", end=9, attributes={"http.method": "POST"})
    trace.span("ask", root, 1, 2, attributes={"x.request_data": ASKED, "x.response": completion(tool_calls=[CALL])})
    trace.span("ask", root, 5, 6, attributes={"x.request_data": TOLD, "x.response": completion(content="Done.")})
    assert_paid(trace.spans)


def test_the_earliest_conventions_name_no_operation():
    trace, usage = Trace(), {"gen_ai.request.model": "m"} | {f"gen_ai.usage.{key}": n for key, n in USAGE.items()}
    for start, given, reply in ((1, ASKED, TOLD[1]), (5, TOLD, {"role": "assistant", "content": "Done."})):
        trace.span(
            "m", None, start, start + 1, attributes=usage | {"gen_ai.prompt": given, "gen_ai.completion": [reply]}
        )
    assert_paid(trace.spans)


def test_a_guess_never_disturbs_a_known_trace_or_makes_an_agent_of_a_service():
    trace = Trace()
    root = trace.agent(parent=trace.span("handle", end=11, attributes={"app.messages": [said("user", "Hi")]}))
    trace.model(root)
    assert (session_of(trace.spans).input_tokens, session_of(trace.spans).output) == (100, "Hello")
    assert session_of([Trace().span("resize", attributes={"job.input": "a.png", "job.result": "ok"})]).turns == []
