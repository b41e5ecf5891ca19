"""Chat transcripts, and what is found in messages: images and skills."""

import base64
import json
import os
from datetime import date

import pytest
from strands import AgentSkills, Skill

from eval_pipeline.demo.scripted_model import Use
from eval_pipeline.traces.chat import chat_spans
from eval_pipeline.traces.mapper import map_session
from eval_pipeline.traces.session import CASE, RUN, STATE, TRIAL, Image, decode_session, encode_session
from eval_pipeline.traces.skills import loaded_by
from support.spans import read
from support.strands_run import mapped, recording, scripted_agent

NOON = 1_796_126_400 * 10**9
ARGUMENTS = {"a": {"city": "Oslo"}, "b": {"city": "Rome"}}
HELLO = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


def chat(*contents):
    return [{"role": ("user", "assistant")[at % 2], "content": content} for at, content in enumerate(contents)]


SHAPES = {
    "OpenAI": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Weather?"},
        {
            "role": "assistant",
            "content": "Looking.",
            "tool_calls": [
                {"id": key, "function": {"name": "look", "arguments": json.dumps(each)}}
                for key, each in ARGUMENTS.items()
            ],
        },
        {"role": "tool", "tool_call_id": "b", "content": "sun"},
        {"role": "tool", "tool_call_id": "a", "content": "snow"},
        {"role": "assistant", "content": "Mixed."},
    ],
    "Responses": [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "input_text", "text": "Weather?"}]},
        {"type": "reasoning", "summary": []},
        *(
            {"type": "function_call", "call_id": key, "name": "look", "arguments": json.dumps(each)}
            for key, each in ARGUMENTS.items()
        ),
        {"type": "function_call_output", "call_id": "b", "output": "sun"},
        {"type": "function_call_output", "call_id": "a", "output": "snow"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Mixed."}]},
    ],
    "Anthropic": {
        "system": [{"type": "text", "text": "Be brief."}],
        "messages": chat(
            "Weather?",
            [{"type": "tool_use", "id": key, "name": "look", "input": each} for key, each in ARGUMENTS.items()],
            [
                {"type": "tool_result", "tool_use_id": "b", "content": "sun"},
                {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "snow"}]},
            ],
            [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Mixed."}],
        ),
    },
    "Bedrock": {
        "system": [{"text": "Be brief."}],
        "messages": chat(
            [{"text": "Weather?"}],
            [{"toolUse": {"toolUseId": key, "name": "look", "input": each}} for key, each in ARGUMENTS.items()],
            [
                {"toolResult": {"toolUseId": key, "content": [{"text": text}]}}
                for key, text in (("b", "sun"), ("a", "snow"))
            ],
            [{"text": "Mixed."}],
        ),
    },
}


def session_in(value):
    return map_session("s", read(json.dumps(value).encode()), {})


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_one_session_with_nothing_invented(shape):
    session = session_in(SHAPES[shape])
    assert (session.system_prompt, session.input, session.output, session.complete) == (
        "Be brief.",
        "Weather?",
        "Mixed.",
        True,
    )
    assert [(call.arguments["city"], call.result) for call in session.tool_calls] == [("Oslo", "snow"), ("Rome", "sun")]
    assert {call.outcome_known for call in session.tool_calls} == {shape == "Anthropic"}
    assert (len(session.turns), len(session.model_calls)) == (1, 2)
    assert {session.duration_ms, session.input_tokens, session.cost_usd, session.tool_calls[0].duration_ms} == {None}


def test_roles_in_capitals_and_openais_first_spelling_of_a_call():
    call = {"role": "ASSISTANT", "content": None, "function_call": {"name": "look", "arguments": "{}"}}
    session = session_in([{"role": "User", "content": "Hi"}, call, {"role": "function", "content": "sun"}, HELLO[1]])
    assert (session.input, session.output) == ("Hi", "Hello")
    assert [(call.name, call.result) for call in session.tool_calls] == [("look", "sun")]


def test_a_call_with_no_name_could_be_any_tool():
    call = {"role": "assistant", "tool_calls": [{"id": "a"}]}
    session = session_in([HELLO[0], call, {"role": "tool", "tool_call_id": "a", "content": "sun"}, HELLO[1]])
    assert not session.turns[0].tool_calls_known


def test_a_farewell_is_kept_and_does_not_hide_the_answer():
    session = session_in(chat("Hi", "Hello", "Thanks"))
    assert (session.output, session.turns[1].input, session.turns[1].output) == ("Hello", "Thanks", None)
    assert session_in(chat("Hi")).output is None


@pytest.mark.parametrize("last", ["And my refund?", "Thanks. Now cancel it.", "Is that all?"])
def test_an_earlier_answer_does_not_stand_for_one_that_is_missing(last):
    session = session_in(chat("Hi", "Hello", last))
    assert (session.output, session.complete) == (None, False)
    for tool, output in (("look", None), ("transfer_to_human", "Hello")):
        call = {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": tool, "arguments": "{}"}}]}
        result = {"role": "tool", "tool_call_id": "a", "content": "ok"}
        assert session_in([*chat("Hi", "Hello", last), call, result]).output == output


def test_a_chat_that_stops_before_a_tool_has_answered_is_incomplete():
    session = session_in([*HELLO, *SHAPES["OpenAI"][1:4]])
    assert (session.output, session.complete, len(session.tool_calls)) == (None, False, 2)


def test_what_a_record_states_is_kept():
    reply = HELLO[1] | {"usage": {"input_tokens": 20, "cache_read_input_tokens": 80, "output_tokens": 5}}
    record = {"messages": [HELLO[0], reply], "created": 1_796_126_400, "user_id": "u", "model": "m", "reward": 1}
    session = session_in(record)
    assert (session.start_time.isoformat(), session.user_id) == ("2026-12-01T12:00:00+00:00", "u")
    assert (session.input_tokens, session.model_calls[0].model, session.metadata["reward"]) == (100, "m", 1)


def test_a_trial_carries_its_run_case_and_state():
    attributes = {RUN: "r", CASE: "c", TRIAL: 0, STATE: '{"paid": true}'}
    session = map_session("s", chat_spans(HELLO, "s", NOON, attributes, end_time=NOON + 10**9), {})
    assert (session.run, session.case_name, session.trial, session.state) == ("r", "c", 0, {"paid": True})
    assert (session.duration_ms, session.metadata) == (1000, {})


def test_conversations_one_a_line_or_one_message_a_line():
    def sessions(*records):
        return [
            json.loads(span.attributes)["session.id"] for span in read("\n".join(map(json.dumps, records)).encode())
        ]

    assert len(set(sessions(HELLO, HELLO, {"messages": HELLO, "id": 1}))) == 3
    assert sessions(*(message | {"session_id": key} for message in HELLO for key in "ab")) == ["a", "b"]
    assert len(sessions(*HELLO)) == 1
    assert len(sessions([HELLO, HELLO])) == 2


def test_a_message_that_cannot_be_read_rejects_its_conversation():
    (reject,) = read(json.dumps([*HELLO, {"role": "customer", "content": "Hm"}]).encode())
    assert reject.reason.startswith("message 3 needs a `role`")


def test_a_chat_stays_on_its_first_day_until_another_is_named(project):
    def score(text, changed, *options):
        path = project.write("chats.jsonl", text.encode())
        os.utime(path, (changed, changed))
        assert project.cli("score", path, *options).code == 0
        rows = [project.sql(f"select day from {table} order by 1") for table in ("spans", "sessions")]
        assert (
            rows[0]
            == rows[1]
            == project.sql("select day from (select distinct day, session_id from scores) order by 1")
        )
        return [day for (day,) in rows[0]]

    one, two, noon = json.dumps(HELLO), json.dumps(chat("Hey", "Yes?")), NOON // 10**9
    assert score(one, noon) == [date(2026, 12, 1)]
    assert score(one, noon + 86_400 * 9) == [date(2026, 12, 1)]
    assert score(f"{two}\n{one}", noon + 86_400) == [date(2026, 12, 1), date(2026, 12, 2)]
    assert score(f"{two}\n{one}", noon + 86_400, "--day", "2026-11-05") == [date(2026, 11, 5)] * 2


PNG = b"\x89PNG\xff\xfe"
ENCODED = base64.b64encode(PNG).decode()
INLINE = Image(media_type="image/png", data=PNG)


@pytest.mark.parametrize(
    ("block", "image"),
    [
        ({"type": "image_url", "image_url": {"url": f"data:image/png;base64,{ENCODED}"}}, INLINE),
        ({"type": "input_image", "image_url": "https://a.example/b.png"}, Image(reference="https://a.example/b.png")),
        ({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ENCODED}}, INLINE),
        ({"image": {"format": "png", "source": {"bytes": ENCODED}}}, INLINE),
        ({"image": {"format": "png", "source": {"bytes": "<replaced>"}}}, Image(media_type="image/png")),
        ({"image": {"source": {"s3Location": {"uri": "s3://a/b"}}}}, Image(reference="s3://a/b")),
        ({"type": "blob", "modality": "image", "mime_type": "image/png", "content": ENCODED}, INLINE),
        ({"type": "uri", "modality": "image", "uri": "/etc/passwd"}, Image(reference="/etc/passwd")),
        ({"inline_data": {"mime_type": "image/png", "data": base64.urlsafe_b64encode(PNG).decode()}}, INLINE),
        ({"document": {"format": "pdf", "source": {"bytes": ENCODED}}}, None),
    ],
)
def test_images_in_any_shape(block, image):
    session = decode_session(encode_session(session_in(chat([{"type": "text", "text": "What?"}, block], "A cat."))))
    assert session.turns[0].images == ((image,) if image else ())
    assert session.input == ("What?\n[image]" if image else "What?\n[document]")


def test_skills_of_a_strands_agent():
    skills = [Skill("refunds", "Refunds & returns", "Ask for the order."), Skill("tax", "Tax", "Add it.")]
    with recording() as exporter:
        scripted_agent([Use("skills", {"skill_name": "refunds"})], "Done.", plugins=[AgentSkills(skills)])("Refund")
    session = mapped(exporter.get_finished_spans())
    assert [(skill.name, skill.description) for skill in session.skills] == [
        ("refunds", "Refunds & returns"),
        ("tax", "Tax"),
    ]
    ((name, body),) = [(call.skill, call.result) for call in session.skill_loads]
    assert (name, "Ask for the order." in body) == ("refunds", True)


@pytest.mark.parametrize(
    ("tool", "arguments", "skill"),
    [
        ("Skill", {"skill": "pdf"}, "pdf"),
        ("load_skill", {"skill_name": "pdf"}, "pdf"),
        ("Read", {"file_path": "C:\\skills\\pdf\\SKILL.md"}, "pdf"),
        ("Bash", {"command": "cd /a && cat skills/pdf/SKILL.md | head"}, "pdf"),
        ("Bash", {"command": "cat notes > skills/pdf/SKILL.md"}, None),
        ("Write", {"file_path": "skills/pdf/SKILL.md"}, None),
        ("search", {"name": "pdf"}, None),
    ],
)
def test_what_loads_a_skill(tool, arguments, skill):
    assert loaded_by(tool, arguments) == skill


def test_a_chat_without_an_id_that_grows_stays_one_session(project):
    def turns_after(*chats):
        assert project.cli("score", project.write("chats.jsonl", "\n".join(map(json.dumps, chats)).encode())).code == 0
        return [n for (n,) in project.sql("select n_turns from sessions order by all")]

    longer, other = [*HELLO, *chat("More", "Yes.")], chat("Other", "No.")
    assert turns_after(HELLO, HELLO, other) == [1, 1, 1]
    assert turns_after(HELLO, longer) == [1, 1, 2]  # a chat that only left the file stays
    assert turns_after([*longer, *other], longer) == [1, 2, 3]
