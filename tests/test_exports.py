"""Dumps of CloudWatch, exports of Langfuse, and sessions that strands-agents-evals saved."""

import csv
import gzip
import io
import json
import random
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from strands import tool

from eval_pipeline.demo.scripted_model import Use
from eval_pipeline.traces.formats import UnknownFormatError
from eval_pipeline.traces.mapper import map_session
from eval_pipeline.traces.span import parse_time
from support.spans import Trace, lines, pairs, read, said
from support.strands_run import mapped, recording, scripted_agent

RECORDED = Path(__file__).parent / "recorded"
MIDNIGHT = 1_796_169_600 * 10**9  # 2026-12-02


def story(session):
    calls = [(call.name, call.arguments, call.result, call.error) for call in session.tool_calls]
    return [(turn.input, turn.output, turn.complete) for turn in session.turns], calls, session.system_prompt


@pytest.mark.parametrize("path", sorted(RECORDED.glob("split/*.gz")), ids=lambda path: path.name)
def test_content_that_adot_took_off_the_spans_is_put_back(path):
    spans, whole = read(path.read_bytes()), map_session("s", read((RECORDED / path.name).read_bytes()), {})
    session = map_session("s", spans, {})
    assert (story(session)[0], session.system_prompt, session.input_tokens) == (
        story(whole)[0],
        whole.system_prompt,
        400,
    )
    assert [call[:3] for call in story(session)[1]] == [call[:3] for call in story(whole)[1]]
    random.Random(1).shuffle(spans)
    assert map_session("s", spans + spans, {}) == session


SPAN = {
    "resource": {"attributes": {"service.name": "shop"}},
    "scope": {"name": "strands.telemetry.tracer"},
    "traceId": "ab",
    "spanId": "cd",
    "name": "invoke_agent a",
    "startTimeUnixNano": MIDNIGHT - 10**9,
    "endTimeUnixNano": MIDNIGHT + 10**9,
    "attributes": {"gen_ai.operation.name": "invoke_agent", "session.id": "s"},
    "status": {"code": "OK"},
}
CONTENT = {
    "traceId": "ab",
    "spanId": "cd",
    "timeUnixNano": MIDNIGHT + 10**9,
    "attributes": {"event.name": "strands.telemetry.tracer", "session.id": "s"},
    "body": {
        "input": {"messages": [{"role": "user", "content": {"content": '[{"text": "Hi"}]'}}]},
        "output": {"messages": [{"role": "assistant", "content": {"message": "Hello\n"}}]},
    },
}
PLAIN = {"traceId": "ab", "spanId": "cd", "timeUnixNano": MIDNIGHT, "body": "Invocation completed"}
MESSAGES = [*map(json.dumps, (CONTENT, PLAIN)), "Listening on 8080", json.dumps(SPAN)]
EVENTS = [{"timestamp": 1, "message": message} for message in MESSAGES]
DUMPS = {
    "records": "\n".join(map(json.dumps, (CONTENT, PLAIN, SPAN))),
    "events": json.dumps(EVENTS, indent=2),
    "filter-log-events": json.dumps({"events": EVENTS, "searchedLogStreams": []}, indent=4),
    "insights": json.dumps({"results": [[{"field": "@message", "value": each}] for each in MESSAGES]}),
    "insights console": json.dumps([{"@timestamp": "now", "@message": each} for each in (CONTENT, "Up", SPAN)]),
    "export to S3": "".join(f"2026-12-02T00:00:01.000Z {each}\n" for each in MESSAGES),
    "tail": "".join(f"2026-12-02T00:00:01.000000+00:00 spans {each}\n" for each in MESSAGES),
}


@pytest.mark.parametrize("dump", DUMPS)
def test_cloudwatch_dumps(dump):
    assert story(map_session("s", read(DUMPS[dump].encode()), {}))[0] == [("Hi", "Hello", True)]


@pytest.mark.parametrize("records", [(SPAN, CONTENT), (CONTENT, SPAN)], ids=["span first", "content first"])
def test_content_joins_its_span_across_files_fetches_and_midnight(project, records):
    for number, record in enumerate(records):
        assert project.cli("score", project.write(f"{number}.json", json.dumps(record).encode())).code == 0
        assert project.sql("select count(output) from sessions") == [(number,)]
    assert project.sql("select day::text, session_id, input, output from sessions") == [
        ("2026-12-01", "s", "Hi", "Hello")
    ]


def test_content_whose_span_is_missing_leaves_the_turn_incomplete():
    records = json.dumps([SPAN, CONTENT, CONTENT | {"spanId": "ef"}])
    assert story(map_session("s", read(records.encode()), {}))[0] == [("Hi", "Hello", False)]


def test_a_file_of_application_logs_is_no_trace_file():
    with pytest.raises(UnknownFormatError, match="only an application's log messages"):
        read(json.dumps(EVENTS[1:3]).encode())


def test_content_in_otlp_log_records():
    trace = Trace()
    model = trace.model(None)
    content = {"gen_ai.input.messages": [said("user", "Hi")], "gen_ai.output.messages": [said("assistant", "Hello")]}
    ids = {"traceId": trace.id, "spanId": model["spanId"], "timeUnixNano": model["endTimeUnixNano"]}
    records = [
        ids | {"eventName": "gen_ai.client.inference.operation.details", "attributes": pairs(content)},
        ids | {"body": {"stringValue": "done"}},
    ]
    logs = json.dumps({"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]})
    assert story(map_session("s", read(lines(trace.spans) + logs.encode()), {}))[0] == [("Hi", "Hello", True)]


def observation(name, kind, parent, second, **more):
    times = {"start_time": f"2026-12-01 12:00:0{second}.000000", "end_time": "2026-12-01 12:00:09.000000"}
    blank = {"input": "", "output": "", "metadata": {}, "usage_details": {}, "level": "DEFAULT", "session_id": "s"}
    return (
        {"id": name, "trace_id": "t", "name": name, "type": kind, "parent_observation_id": parent}
        | times
        | blank
        | more
    )


ROWS = [
    observation("run", "AGENT", "", 0, input='Pay "it",\nplease', output="Declined."),
    observation("chat", "GENERATION", "run", 1, usage_details={"input": "20", "input_cached_tokens": "80"}),
    observation(
        "pay", "TOOL", "run", 2, input='{"sum": 5}', level="ERROR", metadata={"attributes.gen_ai.tool.call.id": "c"}
    ),
]


def camel(row):
    return {key[0] + key.title().replace("_", "")[1:]: value for key, value in row.items()}


def as_csv(rows):
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
    writer.writeheader()
    writer.writerows(
        {key: json.dumps(each) if isinstance(each, dict) else each for key, each in row.items()} for row in rows
    )
    return text.getvalue().encode()


def as_parquet(rows):
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    columns |= {key: list(map(datetime.fromisoformat, columns[key])) for key in ("start_time", "end_time")}
    for key in ("metadata", "usage_details"):
        columns[key] = pa.array(columns[key], pa.map_(pa.string(), pa.string()))
    pq.write_table(pa.table(columns), data := io.BytesIO())
    return data.getvalue()


EXPORTS = {
    "blob.jsonl.gz": gzip.compress("\n".join(map(json.dumps, ROWS)).encode()),
    "blob.json": json.dumps(ROWS).encode(),
    "blob.csv.gz": gzip.compress(as_csv(ROWS)),
    "blob.parquet": as_parquet(ROWS),
    "ui.csv": as_csv(list(map(camel, ROWS))),
    "ui.jsonl": "\n".join(json.dumps(camel(row)) for row in ROWS).encode(),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_langfuse_exports(name):
    session = map_session("s", read(EXPORTS[name]), {})
    assert story(session)[:2] == ([('Pay "it",\nplease', "Declined.", True)], [("pay", {"sum": 5}, None, "error")])
    assert (session.input_tokens, session.duration_ms, session.tool_calls[0].call_id) == (100, 9000, "c")


def test_a_whole_blob_export_of_version_3(project):
    trace = {"id": "t", "timestamp": ROWS[0]["start_time"], "project_id": "p", "session_id": "s", "user_id": "u"}
    files = {
        "observations.parquet": as_parquet([row | {"session_id": ""} for row in ROWS]),
        "traces.csv": as_csv(
            [
                trace | {"input": "Pay", "output": "No."},
                trace | {"id": "alone", "session_id": "z", "input": "Hi", "output": "Hello"},
            ]
        ),
        "scores.jsonl": json.dumps(trace | {"data_type": "NUMERIC", "value": 1}).encode(),
        "manifest.json": json.dumps({"window": {}, "files": []}).encode(),
        "notes.csv": b"name,owner\nx,y\n",
    }
    for name, data in files.items():
        project.write(name, data)
    assert project.cli("score", "traces").code == 0
    assert project.sql("select session_id, user_id, output, duration_ms from sessions order by 1") == [
        ("s", "u", "Declined.", 9000),
        ("z", "u", "Hello", None),
    ]
    assert not project.lake.session("z").turns[0].tool_calls_known


@pytest.mark.parametrize("name", ["blob.parquet", "ui.csv"])
def test_a_damaged_export_is_refused(project, name):
    data = EXPORTS[name]
    result = project.cli("score", project.write(name, data[: data.index(b"please")]))
    assert (result.code, name in result.err, "Traceback" in result.err) == (2, True, False)


def test_a_session_that_strands_agents_evals_saved():
    mappers = pytest.importorskip("strands_evals.mappers")

    @tool
    def pay(amount: int) -> str:
        """Pay."""
        return "paid"

    with recording() as exporter:
        agent = scripted_agent([Use("pay", {"amount": 5})], "Done.", "Bye.", tools=[pay])
        agent("Pay")
        agent("Thanks")
    spans = exporter.get_finished_spans()
    saved = mappers.StrandsInMemorySessionMapper().map_to_session(list(spans), "s").model_dump_json(indent=2)
    session = map_session("s", read(saved.encode()), {})
    assert [(turn.input, turn.output.strip()) for turn in session.turns] == [("Pay", "Done."), ("Thanks", "Bye.")]
    assert (story(session)[1], len(session.model_calls), session.input_tokens) == (story(mapped(spans))[1], 3, None)
    assert (session.complete, [each.name for each in session.tools]) == (True, ["pay"])


def test_a_spreadsheets_date_with_slashes_is_read_if_the_year_comes_first():
    assert parse_time("2026/12/01 12:00:00") == parse_time("2026-12-01T12:00:00Z") == 1_796_126_400 * 10**9
    with pytest.raises(ValueError, match="ISO 8601"):
        parse_time("01/12/2026 12:00:00")
