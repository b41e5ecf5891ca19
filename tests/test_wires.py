"""The wire formats, against stand-in servers and the vendors' own types."""

import base64
import json
from datetime import UTC, datetime

import pytest
from botocore import auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import ParamValidationError
from botocore.validate import validate_parameters

from eval_pipeline import retry
from eval_pipeline.errors import InputError
from eval_pipeline.evaluators.judge import REPLY_SCHEMA
from eval_pipeline.models import (
    ContextOverflowError,
    Message,
    ModelError,
    ModelSetupError,
    Picture,
    Request,
    ThrottledError,
    loop,
)
from eval_pipeline.models.ask import Model
from eval_pipeline.models.failures import failure
from eval_pipeline.models.schema import Schema
from eval_pipeline.models.settings import JudgeSettings, ModelSettings
from support.engine import HONEST, STATUSES, engine_of, prepared, score, sessions
from support.stand_in_judge import PROVIDERS, Response, completion, verdict
from support.vendor_types import is_valid, operation

PICTURE = Picture(b"\x89PNG not really", "image/png")
REQUEST = Request(
    "Grade it.",
    [Message("user", "Hi."), Message("assistant", "Hello."), Message("user", ["One ", PICTURE, "two ", "Well?"])],
    Schema(REPLY_SCHEMA),
    marks=(1, 3),
    group="a-session",
)


def send(project, judge, request=REQUEST):
    with engine_of(project, judge) as engine:
        return loop.run(engine.client(None, "").send(request))


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_request_with_a_schema_an_image_and_markers_fits_the_vendors_types(project, judge_server, provider):
    judge_server.script = lambda prompt: verdict("yes", written=200)
    reply = send(project, judge_server.settings(provider, cache_markers=True))
    assert reply.usage == (1000, 400, 200, 100, pytest.approx((400 * 2 + 400 * 0.5 + 200 * 2.5 + 100 * 10) / 1e6))
    (request,) = judge_server.requests
    assert is_valid(provider, request)
    text = json.dumps(request)
    assert (base64.b64encode(PICTURE.data).decode() in text, text.count("additionalProperties")) == (True, 1)
    marked = ["cache" in json.dumps(block) for block in request["messages"][-1]["content"]]
    assert marked == ([False, True, False, False, True, False] if provider == "bedrock" else [True, False, True, False])

    request["messages"][-1]["content"][0]["txet"] = "A misspelt key."
    if provider == "bedrock":
        with pytest.raises(ParamValidationError):
            is_valid(provider, request)
    else:
        assert not is_valid(provider, request)


@pytest.mark.services  # slow: the SDKs build their models
def test_the_stand_ins_replies_fit_the_vendors_types():
    from anthropic.types import Message as AnthropicMessage
    from openai.types.chat import ChatCompletion

    reply = verdict("yes", written=200)
    assert ChatCompletion.model_validate(reply.of("openai").body).usage.prompt_tokens_details.cache_write_tokens == 200
    assert AnthropicMessage.model_validate(reply.of("anthropic").body).usage.input_tokens == 400
    validate_parameters(reply.of("bedrock").body, operation("bedrock-runtime", "Converse").output_shape)


def test_a_bedrock_call_has_the_signature_that_botocore_gives(project, judge_server, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "a-token")
    model = "bedrock:arn:aws:bedrock:eu-west-1:1:inference-profile/eu.anthropic.claude-v9:0"
    with engine_of(project, judge_server.settings("bedrock", region="eu-west-1") | {"model": model}) as engine:
        for prompt in ("One.", "Two."):
            Model(engine, "test").ask_sync(prompt)
    for path, headers, body in judge_server.calls:
        assert path == "/model/" + model[8:].replace(":", "%3A").replace("/", "%2F") + "/converse"
        then = datetime.strptime(headers["X-Amz-Date"], "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC)
        monkeypatch.setattr(auth, "get_current_datetime", lambda then=then: then)
        expected = AWSRequest("POST", judge_server.url + path, data=body)
        auth.SigV4Auth(Credentials("testing", "testing", "a-token"), "bedrock", "eu-west-1").add_auth(expected)
        assert (headers["Authorization"], headers["X-Amz-Security-Token"]) == (
            expected.headers["Authorization"],
            "a-token",
        )


@pytest.mark.parametrize(
    ("provider", "variable", "sent"),
    [
        ("openai", "OPENAI_API_KEY", "Bearer a-key"),
        ("anthropic", "ANTHROPIC_API_KEY", "a-key"),
        ("bedrock", "AWS_BEARER_TOKEN_BEDROCK", "Bearer a-key"),
    ],
)
def test_the_key_comes_from_the_providers_usual_variable(project, judge_server, monkeypatch, provider, variable, sent):
    monkeypatch.setenv(variable, "a-key\n")
    send(project, judge_server.settings(provider))
    assert judge_server.keys == [sent]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_parameters_are_added_and_a_schema_can_be_asked_for_in_words(project, judge_server, provider):
    parameters = {"inferenceConfig": {"temperature": 0}} if provider == "bedrock" else {"service_tier": "auto"}
    send(project, judge_server.settings(provider, structured_output=False, parameters=parameters))
    (request,) = judge_server.requests
    assert is_valid(provider, request)
    assert not request.keys() & {"response_format", "output_config", "outputConfig"}
    assert "valid against this JSON Schema" in json.dumps(request)
    assert request.get("service_tier") or request["inferenceConfig"] == {"maxTokens": 4096, "temperature": 0}


@pytest.mark.parametrize(
    ("model", "marked"),
    [
        ("openai:gpt-5.5", False),
        ("openai:gpt-5.6-mini", True),
        ("openai:gpt-6", True),
        ("anthropic:claude-sonnet-5", True),
        ("bedrock:us.anthropic.claude-haiku-4-5", True),
        ("bedrock:anthropic.claude-3-haiku-20240307-v1:0", False),
        ("bedrock:meta.llama3-70b", False),
    ],
)
def test_markers_go_only_to_models_that_take_them(project, model, marked):
    assert engine_of(project, {"model": model}).client(None, "").wire.marks_cache == marked  # nothing is called


@pytest.mark.parametrize(
    ("status", "said", "kind", "share"),
    [
        (
            400,
            "maximum context length is 1000 tokens. Your messages resulted in 4000 tokens",
            ContextOverflowError,
            0.25,
        ),
        (400, "prompt is too long: 400000 tokens > 200000 maximum", ContextOverflowError, 0.5),
        (400, "Input is too long for requested model.", ContextOverflowError, None),
        (400, "request (8192 tokens) exceeds the available context size (4096 tokens)", ContextOverflowError, 0.5),
        (413, "", ContextOverflowError, None),
        (429, "Too many tokens, please wait before trying again.", ThrottledError, None),
        (529, "overloaded_error", ThrottledError, None),
        (500, "oops", retry.TransientError, None),
        (429, '{"code": "insufficient_quota"}', ModelSetupError, None),
        (400, "The provided model identifier is invalid.", ModelSetupError, None),
        (400, "This model doesn't support the outputConfig field.", ModelSetupError, None),
        (404, "model: claude-nine", ModelSetupError, None),
        (400, "Could not process image", ModelError, None),
    ],
)
def test_what_a_refusal_means(status, said, kind, share):
    error = failure(status, said)
    assert (type(error), getattr(error, "share", None)) == (kind, share)


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("reply", [completion('{"label": "yes"}', "length"), completion("No.", "content_filter")])
def test_a_cut_or_refused_reply_is_an_error_that_shows_its_cost(project, judge_server, provider, reply):
    judge_server.script = lambda prompt: reply
    score(prepared(project, sessions(1), judge_server.settings(provider)))
    assert project.sql("select status, score, input_tokens from scores") == [
        ("error", None, 1000 * len(judge_server.requests))
    ]


def test_a_wrong_model_stops_the_run_and_leaves_the_scores_that_were_there(project, judge_server):
    score(prepared(project, sessions(30), judge_server.settings("bedrock")))
    judge_server.requests.clear()
    judge_server.script = lambda prompt: Response(400, {"message": "The provided model identifier is invalid."})
    project.configure(
        judge=judge_server.settings("bedrock", concurrency=2) | {"model": "bedrock:typo"}, evaluators=[HONEST]
    )
    with pytest.raises(InputError, match=r"bedrock:typo: .*identifier is invalid.*Check `model`"):
        score(project)
    assert (len(judge_server.requests) <= 2, project.sql(STATUSES)) == (True, [("scored", 30)])


def test_one_forbidden_transcript_does_not_stop_the_others(project, judge_server):
    judge_server.script = lambda prompt: Response(403, "blocked") if "Question 2" in prompt else verdict("yes")
    score(prepared(project, sessions(4), judge_server.settings(concurrency=1)))
    assert project.sql(STATUSES) == [("error", 1), ("scored", 3)]


def test_a_judge_with_its_own_model_shares_the_key_only_with_the_same_server(project, judge_server):
    own = {"big": "openai:big", "other": judge_server.settings("anthropic")}
    evaluators = [HONEST, *(HONEST | {"name": name, "model": model} for name, model in own.items())]
    score(prepared(project, sessions(1), judge_server.settings(api_key="secret"), evaluators))
    assert sorted(zip((each["model"] for each in judge_server.requests), map(str, judge_server.keys), strict=True)) == [
        ("big", "Bearer secret"),
        ("stand-in", "Bearer secret"),
        ("stand-in", "None"),
    ]
    assert project.sql("select judge_model, cost_usd is null from scores order by evaluator") == [
        ("openai:big", True),
        ("openai:stand-in", False),
        ("anthropic:stand-in", False),
    ]
    judge = JudgeSettings(model="openai:a", base_url="http://127.0.0.1:1", api_key="secret", timeout=5)
    elsewhere = ModelSettings(model="openai:a", base_url="http://127.0.0.1:2").over(judge)
    assert (elsewhere.api_key.get_secret_value(), elsewhere.timeout) == ("", 5)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_check_tries_the_connection_and_pays_nothing(project, judge_server, provider):
    project.configure(judge=judge_server.settings(provider))
    result = project.cli("check")
    assert (result.code, f"{provider}:stand-in: the server answers" in result.out, judge_server.requests) == (
        0,
        True,
        [],
    )
    judge_server.answer = lambda *request: Response(401, {"message": "The security token is invalid."})
    assert project.cli("check").code == 2


SCRIPTED_MODEL = """
from strands.models import Model
from strands.types.exceptions import ModelThrottledException

class Scripted(Model):
    calls = 0
    def update_config(self, **config): ...
    def get_config(self): return {"model_id": "stand-in"}
    def structured_output(self, *arguments, **options): ...
    async def stream(self, messages, tool_specs=None, system_prompt=None, **options):
        self.calls += 1
        if self.calls == 1:
            raise ModelThrottledException("Slow down.")
        if "Question 1" in str(messages):
            raise KeyError("broken")
        assert "JSON Schema" in system_prompt
        for piece in ('{"reason": "Fine.",', ' "label": "yes"}'):
            yield {"contentBlockDelta": {"delta": {"text": piece}}}
        yield {"messageStop": {"stopReason": "end_turn"}}
        usage = {"inputTokens": 600, "outputTokens": 100, "totalTokens": 1100, "cacheReadInputTokens": 400}
        yield {"metadata": {"usage": usage}}

def nothing(): ...
"""


def test_any_strands_model_can_judge(project, monkeypatch):
    monkeypatch.setattr(retry, "backoff", lambda failures: 0)
    (project.folder / "mine.py").write_text(SCRIPTED_MODEL)
    score(prepared(project, sessions(2), {"model": "mine:Scripted"}))
    assert project.sql("select score, judge_model, input_tokens, cost_usd from scores order by session_id") == [
        (1, "mine:Scripted:stand-in", 1000, pytest.approx(0.0024)),
        (None, "mine:Scripted:stand-in", None, None),
    ]
    assert "raised KeyError: 'broken' (mine.py" in project.sql("select reason from scores where score is null")[0][0]
    for model, problem in (("mine:nothing", "not a Strands Model"), ("antropic:claude", "Did you mean 'anthropic'")):
        project.configure(judge={"model": model}, evaluators=[HONEST])
        with pytest.raises(InputError, match=rf"evals.yaml:\d+: .*{problem}"):
            score(project)
