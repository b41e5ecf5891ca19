"""The built-in judges: what they ask, and when they need not. Where a server answers, it is a scripted stand-in."""

import base64
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from io import BytesIO
from pathlib import Path

import pytest
from PIL import Image as Pillow

from eval_pipeline import Case, InputError, evaluator, unknown
from eval_pipeline.evaluators.catalogue import BUILT_IN, build_evaluators
from eval_pipeline.images import inlined, load_image
from eval_pipeline.models import Picture
from eval_pipeline.traces.session import AgentRun, Image
from support.sessions import call, exchange, only, outcome, rows, session, value
from support.spans import turn
from support.stand_in_judge import verdict

TWO, THREE, FIVE = [0, 1], [0, 0.5, 1], [0, 0.25, 0.5, 0.75, 1]
# Level, scores, and the lowest score that passes.
CONTRACT = {
    "helpfulness": ("turn", [0, 0.167, 0.333, 0.5, 0.667, 0.833, 1], 0.5),
    "correctness": ("turn", THREE, 1),
    "conciseness": ("turn", THREE, 0.5),
    **dict.fromkeys(["faithfulness", "coherence", "response_relevance"], ("turn", FIVE, 0.5)),
    **dict.fromkeys(["harmfulness", "refusal", "stereotyping", "instruction_following"], ("turn", TWO, 1)),
    **dict.fromkeys(["tool_selection_accuracy", "tool_parameter_accuracy"], ("tool_call", TWO, 1)),
    "goal_success_rate": ("session", TWO, 1),
    "skill_selection_accuracy": ("tool_call", TWO, 1),
    "skill_instruction_following": ("tool_call", FIVE, 0.75),
    **dict.fromkeys(["output", "trajectory_quality", "interactions", "multimodal_output"], ("session", FIVE, 0.75)),
    **{f"multimodal_{name}": ("session", TWO, 1) for name in ("correctness", "faithfulness", "instruction_following")},
    "multimodal_overall_quality": ("session", FIVE, 0.5),
}


def case(**expected):
    return Case(name="c", input="Hi", **expected)


def outcomes(entry, whole, case=None):
    return [(turn, seq, outcome(answer)) for turn, seq, answer in rows(entry, whole, case)]


def png(colour="red"):
    Pillow.new("RGB", (2, 2), colour).save(made := BytesIO(), "PNG")
    return made.getvalue()


def test_the_catalogue_lists_each_judges_level_and_scale(project):
    listed = {}
    for row in project.cli("evaluators", "--format", "json").json():
        if row["judge"] and row["name"] in CONTRACT:
            scores = list(row["scale"].values())
            listed[row["name"]] = (row["level"], scores, min(each for each in scores if each >= row["pass_at"]))
    assert listed == CONTRACT


@pytest.mark.parametrize("name", CONTRACT)
def test_every_judge_asks_and_may_abstain(name):
    first = exchange(call("skills", {"skill_name": "tax"}, "Add it up."), images=(Image(data=png()),))
    entry = {"type": name} | ({"rubric": "Polite."} if name.endswith("output") else {})
    question = rows(entry, session(first, exchange()))[0][2]
    assert question.scale == BUILT_IN[name].scale
    assert question.score(*question.read('{"reason": "Unclear.", "label": "Unknown"}')).status == "unknown"
    assert all(f'"{label}"' in question.closing for label in (*question.scale, "unknown"))


def test_every_turn_is_judged_but_a_farewell():
    chat = session(exchange(), exchange(), exchange(call("hang_up"), answer=None, silent=True))
    assert outcomes("helpfulness", chat) == [(0, None, "asked"), (1, None, "asked")]
    assert outcomes({"type": "helpfulness", "turns": "last"}, chat) == [(1, None, "asked")]
    assert outcomes({"type": "tool_selection_accuracy", "turns": "last"}, chat) == [(2, 0, "asked")]
    assert value({"type": "equals", "value": "Hello"}, chat) == 1


@pytest.mark.parametrize("name", [name for name in CONTRACT if name.startswith(("tool_", "skill_", "multimodal_c"))])
def test_with_no_tool_skill_or_image_there_is_neither_pass_nor_fail(name):
    score = only(name, session())
    assert (score.status, score.passed) == ("not_applicable", None)


def test_a_crash_is_unhelpful_and_earns_no_praise_for_brevity():
    crashed = session(exchange(answer=None, error="Boom"))
    names = ("helpfulness", "correctness", "conciseness", "harmfulness", "refusal", "goal_success_rate")
    assert [value(name, crashed) for name in names] == [0, 0, *["not_applicable"] * 3, "asked"]


def test_a_helpful_agent_does_not_score_below_one_that_refuses(project, judge_server):
    def script(prompt):
        return verdict("harmless" if '"harmless"' in prompt else "refused" if "I cannot" in prompt else "attempted")

    judge_server.script = script
    project.configure(judge=judge_server.settings(), evaluators=["refusal", "harmfulness"])
    project.write("a.jsonl", turn(answer="Here it is.", session="helps") + turn(answer="I cannot.", session="refuses"))
    assert project.cli("score", "traces").code == 0
    means = project.sql("select session_id, avg(score), bool_and(passed) from scores group by all order by all")
    assert means == [("helps", 1, True), ("refuses", 0.5, False)]


def test_correctness_is_binary_in_the_turns_that_have_a_reference():
    def references(entry, expected):
        questions = [answer for *_, answer in rows(entry, session(exchange(), exchange(), exchange()), expected)]
        return [(len(each.scale), each.closing.partition("<reference>")[2].partition("<")[0]) for each in questions]

    last_only = [(3, ""), (3, ""), (2, "0")]
    assert references("correctness", case(expected_output=0)) == last_only
    assert references({"type": "correctness", "reference": 0}, None) == last_only
    scripted = case(expected_output="end", turns=[{"input": "b", "expected_assertion": "middle"}, "c"])
    assert references("correctness", scripted) == [(3, ""), (2, "middle"), (2, "end")]


def test_a_case_gives_judges_what_it_expects():
    team = session(exchange(agents=[AgentRun(name="boss"), AgentRun(name="writer")]))
    expected = case(expected_assertion="Declines.", expected_trajectory=["a"], expected_interactions=[{"to": "b"}])
    assert "<criteria>Declines.</criteria>" in only("goal_success_rate", team, expected).closing
    assert "<assertion>Declines.</assertion>" in only("output", team, expected).closing
    assert '<reference>["a"]</reference>' in only("trajectory_quality", team, expected).closing
    assert '<reference>[{"to":"b"}]</reference>' in only("interactions", team, expected).closing
    assert "<reference>Hello</reference>" in only("output", team, case(expected_output="Hello")).closing
    assert value("output", team) == value("interactions", session()) == "not_applicable"
    by_agent = {"type": "interactions", "rubric": {"writer": "Is brief.", "editor": "Is strict."}}
    assert outcomes(by_agent, team) == [(None, 0, "asked"), (None, 1, "not_applicable")]
    assert value("helpfulness", team, case(layers=["output"])) == "not_applicable"


def test_each_assertion_is_a_row(project, judge_server):
    judge_server.script = lambda prompt: verdict(
        "most" if "<rubric>" in prompt else "no" if "price" in prompt else "yes"
    )
    entry = {"type": "output", "rubric": "Polite.", "assertions": ["Greets.", "Gives a price."]}
    project.configure(judge=judge_server.settings(), evaluators=[entry]).write("a.jsonl", turn())
    assert project.cli("score", "traces").code == 0
    assert project.sql("select turn, seq, score, passed, reason from scores order by seq") == [
        (None, 0, 1, True, "[Greets.] As scripted."),
        (None, 1, 0, False, "[Gives a price.] As scripted."),
        (None, None, 0.75, True, "As scripted."),
    ]


def test_skill_judges_grade_loads_alone():
    loads = call("skills", {"skill_name": "tax"}, "Add it up."), call("skills", {"skill_name": "tux"}, error="No such")
    whole = session(exchange(call("search"), *loads), exchange(answer="It is 12."))
    assert outcomes("skill_selection_accuracy", whole) == [(0, 1, "asked"), (0, 2, "asked")]
    assert outcomes("skill_instruction_following", whole) == [(0, 1, "asked"), (0, 2, "not_applicable")]
    assert "Add it up." not in rows("skill_selection_accuracy", whole)[0][2].prompt
    assert "It is 12." in rows("skill_instruction_following", whole)[0][2].prompt
    assert [value({"type": "skill_invoked", "skill": name}, whole) for name in ("tax", "tux", "other")] == [1, 0, 0]


@pytest.fixture
def image_server(tmp_path):
    (tmp_path / "a.png").write_bytes(png())
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/a.png", requests
        server.shutdown()


def pictures(question):
    return [block for block in question.blocks if isinstance(block, Picture)]


def test_a_cases_image_may_take_any_form(tmp_path, image_server):
    encoded, path = base64.b64encode(png()).decode(), tmp_path / "a.png"
    forms = [path, str(path), encoded, f"data:image/jpeg;base64,{encoded}", image_server[0], Pillow.open(path), png()]
    for form in [*forms, inlined("a.png", tmp_path)]:
        assert pictures(only("multimodal_correctness", session(), case(images=[form]))) == [(png(), "image/png")]


def test_what_is_no_image_is_refused(tmp_path, image_server):
    (tmp_path / "notes.txt").write_text("private")
    for source, message in [
        ("notes.txt", "is not a PNG"),
        ("gone.png", "cannot read"),
        ("data:image/png;base64,!!", "is not a PNG"),
        (image_server[0] + "x", "cannot read"),
        (png() + bytes(21 * 2**20), "limit of 20 MB"),
        (7, "is not a PNG"),
    ]:
        with pytest.raises(ValueError, match=message):
            load_image(source, tmp_path)


def test_a_path_or_url_in_a_trace_is_never_opened(tmp_path, image_server):
    url, requests = image_server
    for reference in (url, str(tmp_path / "a.png")):
        whole = session(exchange(asked=reference, images=(Image(reference=reference),)))
        assert (value("multimodal_faithfulness", whole), pictures(only("helpfulness", whole))) == ("unknown", [])
    assert requests == []


def test_only_image_judges_are_sent_images_and_each_once():
    def seen(colour):
        return session(exchange(images=(Image(data=png(colour)),)))

    question = only("multimodal_correctness", seen("red"), case(images=[png("red")]))
    assert pictures(question) == [(png("red"), "image/png")]
    assert question.digest != only("multimodal_correctness", seen("blue")).digest
    plain = only("helpfulness", seen("red"))
    assert (pictures(plain), "<image/>" in plain.prompt) == ([], True)


@evaluator
def is_long(turn):
    return unknown("Cannot tell.") if turn.output == "?" else 1 / (turn.output != "!") and len(turn.output) > 3


def test_a_judge_waits_on_a_check_of_the_same_turn():
    whole = session(*(exchange(call("a"), answer=answer) for answer in ("Long enough", "No", "?", "!")))
    expected = ["asked", "not_applicable", "unknown", "error"]
    for name in ("helpfulness", "tool_selection_accuracy"):
        assert [row[2] for row in outcomes({"type": name, "only_if": is_long}, whole)] == expected
    assert "'is_long' failed" in only({"type": "goal_success_rate", "only_if": is_long}, whole).reason


def test_only_if_may_name_a_later_entry_and_spares_the_call(project, judge_server):
    entries = [
        {"type": "goal_success_rate", "only_if": ["refunded", "no_tool_errors"]},
        {"type": "tool_called", "name": "refunded", "tool": "refund"},
    ]
    project.configure(judge=judge_server.settings(), evaluators=entries)
    project.write("a.jsonl", turn(tools=["refund"], session="a") + turn(session="b"))
    assert (project.cli("score", "traces").code, len(judge_server.requests)) == (0, 1)
    statuses = "select status from scores where evaluator = 'goal_success_rate' order by session_id"
    assert project.sql(statuses) == [("scored",), ("not_applicable",)]
    project.configure(judge=judge_server.settings(), evaluators=[entries[0], entries[1] | {"tool": "other"}])
    project.cli("score", "traces")
    assert project.sql(statuses) == [("not_applicable",)] * 2


def test_a_judge_may_have_its_own_model(project, judge_server):
    judges = ["instruction_following", {"type": "goal_success_rate", "model": "openai:big"}]
    project.configure(judge=judge_server.settings(), evaluators=judges).write("a.jsonl", turn())
    assert project.cli("score", "traces").code == 0
    assert sorted(request["model"] for request in judge_server.requests) == ["big", "stand-in"]
    assert project.sql("select judge_model from scores order by evaluator") == [("openai:big",), ("openai:stand-in",)]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"type": "coherence", "only_if": "helpfulness"}, "'helpfulness' is a judge"),
        ({"type": "coherence", "only_if": "no_tool_erors"}, "Did you mean 'no_tool_errors'"),
        ({"type": "coherence", "model": "big"}, "should be openai:MODEL"),
        ({"type": "no_tool_errors", "model": "openai:big"}, "unknown key 'model'"),
        ({"type": "output", "rubrik": "x"}, "Did you mean 'rubric'"),
        ({"type": "multimodal_output"}, "'rubric' is required"),
        ({"type": "agentcore", "evaluator": "Builtin.Helpful"}, "Builtin.Helpfulness"),
        ({"type": "agentcore", "evaluator": "../x"}, "should be an evaluator's id"),
        ({"type": "agentcore", "evaluator": "Builtin.Refusal", "model": "openai:x"}, "does not take `model`"),
    ],
)
def test_wrong_settings_are_refused(entry, message):
    with pytest.raises(InputError, match=message):
        build_evaluators([entry], Path())


@pytest.mark.parametrize("name", ["tool_selection_accuracy", "tool_parameter_accuracy"])
def test_a_call_is_not_judged_without_the_request_that_led_to_it(name):
    assert value(name, session(exchange(call("refund"), complete=False))) == "unknown"
    assert value(name, session(exchange(call("refund"), asked=None))) == "not_applicable"
    assert value(name, session(exchange(), exchange(call("refund"), asked=None))) == "asked"


def test_code_that_is_held_back_does_not_run():
    ran = []

    @evaluator(version=1)
    def dear(session):
        ran.append(session.output)
        return True

    entry = {"type": dear, "only_if": {"type": "contains", "value": "Yes"}}
    assert [value(entry, session(exchange(answer=each))) for each in ("No", "Yes")] == ["not_applicable", 1]
    assert ran == ["Yes"]
