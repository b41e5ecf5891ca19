"""Damaged input gives a result, a reject or an InputError, and nothing else. `support/damage.py` can make it longer."""

import gzip
import json
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import eval_pipeline
from eval_pipeline import InputError, load_cases, retry
from eval_pipeline.config import load_config
from eval_pipeline.demo.scripted_model import Use
from eval_pipeline.demo.tools import search_stock
from eval_pipeline.pipeline import Pipeline
from eval_pipeline.traces.formats import UnknownFormatError
from eval_pipeline.traces.mapper import map_session
from eval_pipeline.traces.records import READ_ERRORS
from eval_pipeline.traces.session import decode_session, encode_session
from eval_pipeline.traces.span import Span
from support.damage import damaged_bytes, damaged_json, seeds
from support.engine import HONEST, PRICES, prepared, score, sessions
from support.spans import read, request, turn
from support.stand_in_judge import PROVIDERS, Response, completion, verdict
from support.stored_shapes import SHAPES, document, log_records, observation
from support.strands_run import as_json, recording, scripted_agent
from test_chats import SHAPES as CHATS
from test_exports import DUMPS, EXPORTS, ROWS, as_csv
from test_formats import ENCODINGS

TESTS, PACKAGE = Path(__file__).parent, Path(eval_pipeline.__file__).parent
AT = "2026-12-01T12:00:00Z"


@contextmanager
def only(*errors, of):
    try:
        with suppress(*errors):
            yield
    except Exception as error:
        error.add_note(f"The input was {of!r:.3000}")
        raise


@pytest.fixture(scope="module")
def strands_spans():
    with recording() as exporter:
        scripted_agent([Use("search_stock", {"body": "suv", "max_price": 1})], "None.", tools=[search_stock])("SUV?")
    return exporter.get_finished_spans()


@pytest.fixture(scope="module")
def documents(strands_spans):
    """One for each JSON container and each dialect."""
    spans = read(json.dumps(request(plain := turn(tools=["pay"], session="s"))).encode())
    tags = [{"key": "gen_ai.operation.name", "type": "string", "value": "invoke_agent"}]
    jaeger = {"traceID": "a", "spanID": "b", "startTime": 1796126400_000000, "duration": 5, "processID": "p"}
    jaeger |= {"tags": tags, "logs": [{"fields": tags}], "references": [{"refType": "CHILD_OF", "spanID": "c"}]}
    info = {"span_info": {"start_time": AT, "end_time": AT, "span_id": "a", "session_id": "s"}}
    saved = [
        info | {"span_type": "invoke_agent", "user_prompt": "Hi", "agent_response": "Hello", "available_tools": []},
        info | {"span_type": "execute_tool", "tool_call": {"name": "a", "arguments": {}}, "tool_result": {}},
        info | {"span_type": "inference", "messages": [{"role": "user", "content": [{"text": "Hi"}]}]},
    ]
    log = {"traceId": "a", "spanId": "b", "timeUnixNano": plain[0]["endTimeUnixNano"], "body": {"stringValue": "Hi"}}
    log |= {"eventName": "gen_ai.client.inference.operation.details", "attributes": plain[0]["attributes"]}
    recorded = {
        str(path.relative_to(TESTS)): gzip.decompress(path.read_bytes()) for path in TESTS.glob("recorded/**/*.gz")
    }
    return {
        **{name: [json.loads(line) for line in data.splitlines()] for name, data in sorted(recorded.items())},
        **CHATS,
        **{shape: {"hits": {"hits": [{"_source": document(span, shape)} for span in spans]}} for shape in SHAPES},
        "genai": request(plain, resource={"service.version": "1"}),
        "logs": {"resourceLogs": [{"scopeLogs": [{"logRecords": [log]}]}]},
        "strands": json.loads(as_json(strands_spans)),
        "console": [json.loads(span.to_json()) for span in strands_spans],
        "jaeger": {"data": [{"spans": [jaeger], "processes": {"p": {"serviceName": "shop", "tags": tags}}}]},
        "langfuse": {"data": list(map(observation, spans))},
        "langfuse export": ROWS,
        "cloudwatch": [each for span in spans for each in log_records(span, split=True) if each],
        "cloudwatch events": json.loads(DUMPS["filter-log-events"]),
        "cloudwatch insights": json.loads(DUMPS["insights"]),
        "saved session": {"session_id": "s", "traces": [{"trace_id": "t", "spans": saved}]},
    }


def maps(data):
    with only(UnknownFormatError, InputError, *READ_ERRORS, of=data):
        spans = [each for each in read(data) if isinstance(each, Span)]
        with only(of=data):
            session = spans and map_session("s", spans, {})
            assert not spans or decode_session(encode_session(session)) == session
        return bool(spans)
    return False


def test_traces_of_every_container_and_dialect(documents):
    for name, each in documents.items():
        assert maps(json.dumps(each).encode()), name
        assert sum(maps(damaged_json(each, seed)) for seed in seeds(8 if name.startswith("recorded") else 40)), name


def test_traces_in_every_encoding(strands_spans):
    files = [
        *(encode(strands_spans) for encode in ENCODINGS.values()),
        *EXPORTS.values(),
        *map(str.encode, DUMPS.values()),
    ]
    assert sum(maps(damaged_bytes(data, seed)) for data in files for seed in seeds(12)) > len(files)


@pytest.mark.parametrize("seed", seeds(1))
def test_damaged_traces_do_not_stop_the_stages(project, documents, judge_server, seed):
    for number, (name, each) in enumerate(documents.items()):
        for copy in range(1 if name.startswith("recorded") else 4):
            if maps(data := damaged_json(each, seed * 1000 + number * 10 + copy)):  # or the file would be refused
                project.write(f"{number}-{copy}.json", data)
    checks = ["no_tool_errors", "no_tool_loops", {"type": "latency", "max_ms": 1}, {"type": "cost", "max_usd": 1}]
    prices = PRICES | {"small": {"input": 1, "output": 1}}
    project.configure(evaluators=[*checks, HONEST], judge=judge_server.settings(), prices=prices, redact=bool(seed % 2))
    result = project.cli("score", "traces")
    assert result.code == 0, result.err
    assert project.sql("select reason from scores where status = 'error'") == []
    assert project.sql("select count(*) > 5 from sessions") == [(True,)]


def files(name, rows, count):
    """The rows as JSON, JSON Lines, YAML and CSV, each time damaged anew."""
    flat = [{key: json.dumps(each) if isinstance(each, list) else each for key, each in row.items()} for row in rows]
    table = as_csv([dict.fromkeys(key for row in flat for key in row) | row for row in flat])
    for seed in seeds(count):
        suffix, data = [
            ("json", damaged_json(rows, seed)),
            (
                "jsonl",
                b"\n".join(damaged_json(row, seed) if row is rows[0] else json.dumps(row).encode() for row in rows),
            ),
            ("json", damaged_json(rows, seed)),
            ("yaml", damaged_json(rows, seed)),
            ("csv", damaged_bytes(table, seed)),
        ][seed % 5]
        (path := Path(f"{name}.{suffix}")).write_bytes(data)
        yield path


def n_taken(take, paths):
    taken = 0
    for path in paths:
        with only(InputError, of=(path.name, path.read_bytes())):
            take(path)
            taken += 1
    return taken


def test_cases(project):
    said = {"parts": [{"text": "Hi"}]}
    adk = {
        "user_content": said,
        "final_response": said,
        "intermediate_data": {"tool_uses": [{"name": "a", "args": {}}]},
    }
    cases = [
        YAML(typ="safe").load(PACKAGE / "demo/cases.yaml")[0],
        {"name": "b", "turns": ["Hi", {"input": "Bye", "expected_output": "Bye"}], "metadata": {"category": "c"}},
        {"name": "c", "input": [adk, adk], "layers": ["output"], "expected_state": [{"name": "a", "state": 1}]},
        {"name": "d", "input": "Hi", "reference": {"turn_2_query": "Bye", "turn_2_expected_tools": ["a"]}},
    ]
    texts = [damaged_bytes((PACKAGE / "demo/cases.yaml").read_bytes()[:900], seed) for seed in seeds(30)]
    assert n_taken(load_cases, files("cases", cases, 200)) > 10
    assert n_taken(load_cases, written("cases.yaml", texts)) > 1


def written(name, contents):
    for data in contents:
        Path(name).write_bytes(data)
        yield Path(name)


def test_labels(project):
    project.configure().write("a.jsonl", turn(session="s", tools=["a"]))
    project.run_days("2026-12-01")
    label = {"session_id": "s", "evaluator": "no_tool_errors", "label": "pass", "annotator": "a", "comment": "Fine."}
    labels = [label, label | {"turn": 0, "seq": 0, "label": 0.5, "annotator": "b"}]
    assert n_taken(lambda path: eval_pipeline.import_labels(path, pass_at=0.5), files("labels", labels, 15)) > 1
    pairs = [{"human": number % 3 > 0, "judge": number % 2} for number in range(4)]
    assert n_taken(eval_pipeline.calibrate, files("pairs", pairs, 15)) > 1


def test_trial_results(project):
    names = (f"run-{number}" for number in seeds(100))
    task = {"task": {"instruction": "Greet.", "actions": [{"name": "wave", "kwargs": {}}]}}
    tau = [
        {"task_id": 0, "trial": trial, "reward": trial, "info": task, "traj": CHATS["OpenAI"][1:2]} for trial in (0, 1)
    ]
    simulation = {"id": "x", "task_id": "t", "trial": 0, "start_time": AT, "duration": 2.5, "agent_cost": 0.02}
    simulation |= {"reward_info": {"reward": 1}, "messages": CHATS["OpenAI"][1:2], "termination_reason": "user_stop"}
    info = {"num_trials": 2, "agent_info": {"llm": "a"}, "environment_info": {"policy": "Be kind."}}
    tau2 = {"info": info, "tasks": [{"id": "t"}], "simulations": [simulation]}
    for paths in (files("trials", tau, 6), written("tau2.json", (damaged_json(tau2, seed) for seed in seeds(6)))):
        assert n_taken(lambda path: eval_pipeline.import_trials(path, next(names)), paths)


def test_configuration(project):
    settings = YAML(typ="safe").load((PACKAGE / "demo/evals.yaml").read_text().replace("START", "'2026-11-01'"))
    settings |= {
        "judge": {"model": "openai:a", "base_url": "http://127.0.0.1/v1", "sample": 0.5, "timeout": 5},
        "evaluators": [
            HONEST | {"scale": {"no": 0, "yes": 1}},
            {"type": "regex", "pattern": "a"},
            *settings["evaluators"][2:],
        ],
        "monitors": {"clean": {"evaluator": "no_tool_errors", "alert": "90%"}, "cost": False},
        "alerts": {"team": {"type": "webhook", "url": "http://127.0.0.1/"}},
        "redact": {"patterns": ["M-[0-9]{6}"], "keep": ["a"]},
        "retention_days": 90,
        "live": {"every_minutes": 5},
    }

    def load(path):  # which opens no connection
        config = load_config(path, "lake")
        assert Pipeline(config).evaluator_names is not None

    assert n_taken(load, written("evals.yaml", [json.dumps(settings).encode()])) == 1
    assert n_taken(load, written("evals.yaml", (damaged_json(settings, seed) for seed in seeds(60)))) > 3
    text = (PACKAGE / "demo/evals.yaml").read_bytes().replace(b"START", b"2026-11-01").replace(b"- dealer", b"# ")
    assert n_taken(load, written("evals.yaml", (damaged_bytes(text, seed) for seed in seeds(30)))) > 1


@pytest.mark.parametrize("provider", PROVIDERS)
def test_model_replies(project, judge_server, monkeypatch, provider):
    monkeypatch.setattr(retry, "backoff", lambda failures: 0)
    numbers, said = iter(seeds(10**6)), {"reason": "As scripted.", "label": "yes"}

    def script(prompt):
        if (seed := next(numbers)) % 3:
            return Response(200, damaged_json(verdict("yes").of(provider).body, seed))
        return completion(damaged_json(said, seed).decode(errors="replace"))

    judge_server.script, count = script, len(seeds(60))
    score(prepared(project, sessions(count), judge_server.settings(provider, concurrency=1)))
    rows = project.sql("select status, score, cost_usd, input_tokens, output_tokens from scores")
    assert (len(rows), {row[:2] for row in rows} - {("error", None)}) == (count, {("scored", 1)})
    assert [row for row in rows if any(each is not None and not 0 <= each < 2**53 for each in row[2:])] == []
    assert project.sql("select distinct label from verdicts where label is not null") == [("yes",)]


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.yaml"])
def test_an_escaped_emoji_is_whole_and_half_of_one_is_replaced(project, name):
    Path(name).write_text(json.dumps([{"input": "😀 \ud83d"}]).strip("[]" if name.endswith("jsonl") else ""))
    project.configure(lake="😀 \ud83d")
    assert (load_cases(name)[0].input, load_config().lake) == ("😀 \ufffd", "😀 \ufffd")
