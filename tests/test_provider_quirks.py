"""What real servers and gateways do, played by a scripted stand-in."""

import json

import pytest

from eval_pipeline import retry
from eval_pipeline.errors import InputError
from eval_pipeline.models import ModelSetupError, UnansweredError
from eval_pipeline.models.failures import failure
from eval_pipeline.models.openai_chat import OpenAIChat
from eval_pipeline.models.schema import Schema
from eval_pipeline.models.settings import ModelSettings
from support.engine import HONEST, PRICES, STATUSES, prepared, score, sessions
from support.spans import turn
from support.stand_in_judge import Response, completion, verdict

YES = json.dumps({"reason": "So it is.", "label": "yes"})


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(retry, "backoff", lambda failures: 0)


def reply(content=YES, sent=500, output=50, total=550):
    usage = {"prompt_tokens": sent, "completion_tokens": output, "total_tokens": total}
    return Response(200, {"choices": [{"message": {"content": content}, "finish_reason": "stop"}], "usage": usage})


@pytest.mark.parametrize(
    "content",
    [
        '<think>\nPerhaps {"label": "no"}.\n</think>\n\n' + YES,
        f"```JSON\n{YES}\n```",
        [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}, {"type": "text", "text": YES}],
    ],
)
def test_a_verdict_is_read_past_a_models_reasoning_and_bought_once(project, judge_server, content):
    judge_server.script = lambda prompt: reply(content)
    score(prepared(project, sessions(1), judge_server.settings()))
    assert (project.sql("select score from scores"), len(judge_server.requests)) == ([(1,)], 1)


def test_reasoning_that_only_the_total_counts_is_paid_for(project, judge_server):
    judge_server.script = lambda prompt: reply(total=2550)
    score(prepared(project, sessions(1), judge_server.settings()))
    assert project.sql("select output_tokens, cost_usd from scores") == [(2050, pytest.approx(0.0215))]


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_usage_of_zero_is_unknown_and_does_not_make_calls_free(project, judge_server, provider):
    judge_server.script = lambda prompt: verdict("yes", input=0, cached=0, output=0)
    score(prepared(project, sessions(5), judge_server.settings(provider, budget_usd=0.09)))
    assert project.sql("select status, count(*), sum(cost_usd) from scores group by all order by all") == [
        ("scored", 3, None),
        ("skipped", 2, None),
    ]


def test_the_days_next_run_knows_how_long_replies_are(project, judge_server):
    judge_server.script = lambda prompt: verdict("yes", input=100, cached=0, output=29_980)  # $0.30
    prepared(project, sessions(6), judge_server.settings(budget_usd=1, concurrency=8))
    for _ in range(2):
        score(project)
        assert len(judge_server.requests) == 3


@pytest.mark.parametrize(("model", "limit"), [("gpt-oss:20b", "max_tokens"), ("openai/gpt-5", "max_completion_tokens")])
def test_the_limit_on_a_reply_has_the_name_that_the_server_obeys(project, judge_server, model, limit):
    score(prepared(project, sessions(1), judge_server.settings(model=f"openai:{model}")))
    assert [key for key in judge_server.requests[0] if key.startswith("max_")] == [limit]


def test_a_server_that_asks_for_the_newer_name_gets_it(project, judge_server):
    refusal = Response(400, {"error": "'max_tokens' is not supported. Use 'max_completion_tokens' instead."})
    judge_server.script = lambda prompt: refusal if "max_tokens" in judge_server.requests[-1] else verdict("yes")
    score(prepared(project, sessions(3), judge_server.settings(concurrency=1)))
    assert (project.sql(STATUSES), len(judge_server.requests)) == ([("scored", 3)], 4)


@pytest.mark.parametrize("parameters", [{"max_completion_tokens": 9000}, {"inferenceConfig": {"maxTokens": 9000}}])
def test_parameters_cannot_lift_the_limit_that_a_budget_counts_on(project, judge_server, parameters):
    result = project.configure(judge=judge_server.settings(parameters=parameters)).cli("check")
    assert (result.code, "set `max_tokens` beside `model`" in " ".join(result.err.split())) == (2, True)


def test_a_transcript_that_a_firewall_dislikes_stops_no_run_even_when_it_is_all_that_is_left(project, judge_server):
    judge_server.script = lambda prompt: Response(403, "<h1>Blocked</h1>") if "Question 1" in prompt else verdict("yes")
    evaluators = [HONEST | {"name": f"j{number}", "question": f"Rule {number}?"} for number in range(8)]
    prepared(project, sessions(2), judge_server.settings(), evaluators)
    for _ in range(2):
        score(project)
        assert project.sql(STATUSES) == [("error", 8), ("scored", 8)]


@pytest.mark.parametrize(("status", "n_answered"), [(403, 0), (401, 2)])
def test_a_key_that_is_refused_for_every_call_stops_the_run(project, judge_server, status, n_answered):
    judge_server.script = lambda _: (
        Response(status, "No.") if len(judge_server.requests) > n_answered else verdict("no")
    )
    with pytest.raises(InputError, match=str(status)):
        score(prepared(project, sessions(50), judge_server.settings(concurrency=1)))
    assert len(judge_server.requests) <= n_answered + 20
    assert project.sql("select count(*) from verdicts") == [(n_answered,)]


@pytest.mark.parametrize("is_down", [False, True])
def test_a_day_whose_calls_all_fail_stops_the_next_only_if_the_server_is_down(project, judge_server, is_down):
    judge_server.script = lambda prompt: Response(429, "no") if is_down or "Question 0" in prompt else completion(YES)
    spans = [span for number in range(4) for span in turn(f"Question 0{number}", session=f"s{number}")]
    project.configure(judge=judge_server.settings(concurrency=1), evaluators=[HONEST])
    project.write("a.jsonl", spans + turn("Next.", at="2026-12-02T12:00:00") + turn("Last.", at="2026-12-03T12:00:00"))
    project.run_days("2026-12-01", "2026-12-03")
    assert project.sql(STATUSES) == ([("error", 6)] if is_down else [("error", 4), ("scored", 2)])
    assert any("Next." in prompt for prompt in judge_server.prompts) != is_down


@pytest.mark.parametrize(
    ("status", "said", "kind"),
    [
        (400, "Model Not Exist", ModelSetupError),
        (400, "acme/typo is not a valid model ID", ModelSetupError),
        (403, "The security token included in the request is invalid.", ModelSetupError),
        (504, "Gateway Timeout", UnansweredError),
    ],
)
def test_what_a_gateways_refusal_means(status, said, kind):
    assert type(failure(status, said)) is kind


def test_the_key_in_the_usual_variable_goes_to_the_judges_server_alone(project, judge_server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-the-judge")
    elsewhere = HONEST | {"name": "other", "model": {"model": "openai:other", "base_url": f"{judge_server.url}/other"}}
    score(prepared(project, sessions(1), judge_server.settings(), [HONEST, elsewhere], PRICES))
    assert {path.split("/")[1]: headers["Authorization"] for path, headers, _ in judge_server.calls} == {
        "v1": "Bearer sk-for-the-judge",
        "other": None,
    }


def test_a_proxys_password_is_not_shown(project, judge_server, monkeypatch):
    monkeypatch.setenv("https_proxy", judge_server.url.replace("//", "//bob:hunter2@"))  # which refuses to connect
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    judge = judge_server.settings(base_url=judge_server.url.replace("http", "https"))
    result = project.configure(judge=judge).cli("check")
    assert ("501" in result.err, "hunter2" in result.out + result.err) == (True, False)


@pytest.mark.parametrize("outage", ["ends", "lasts", "is of one transcript"])
def test_a_server_that_has_answered_is_waited_for(project, judge_server, outage):
    def script(prompt):
        n = len(judge_server.requests)
        away = {"ends": 1 < n < 30, "lasts": n > 1, "is of one transcript": "Question 1." in prompt}[outage]
        return Response(502, "Bad gateway") if away else verdict("yes")

    judge_server.script = script
    score(prepared(project, sessions(4), judge_server.settings(concurrency=1)))
    scored = {"ends": 4, "lasts": 1, "is of one transcript": 3}[outage]
    assert dict(project.sql(STATUSES)) == {"scored": scored} | ({"error": 4 - scored} if scored < 4 else {})


@pytest.mark.parametrize("count", [-5, 2**63])
def test_an_absurd_usage_is_unknown_and_loses_no_verdict(project, judge_server, count):
    judge_server.script = lambda prompt: reply(sent=count)
    score(prepared(project, sessions(1), judge_server.settings()))
    assert project.sql("select label, cost_usd from verdicts") == [("yes", None)]


@pytest.mark.parametrize("said", ["billing_hard_limit_reached", "You have reached your specified API usage limits."])
def test_a_spending_limit_at_the_provider_stops_the_run(said):
    assert isinstance(failure(400, said), ModelSetupError)


@pytest.mark.parametrize(("n", "enforced"), [(16, True), (17, False)])
def test_a_schema_with_more_unions_than_providers_take_is_asked_for_in_words(n, enforced):
    schema = Schema({"type": "object", "properties": {f"p{each}": {"type": ["string", "null"]} for each in range(n)}})
    assert (schema.native is not None) == enforced


def test_openai_bills_the_account_that_its_variables_name(monkeypatch):
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj_1")
    wires = [OpenAIChat(ModelSettings(model="openai:m", base_url=url)) for url in (None, "http://127.0.0.1:9")]
    assert [wire.headers("POST", "", b"").get("OpenAI-Project") for wire in wires] == ["proj_1", None]
