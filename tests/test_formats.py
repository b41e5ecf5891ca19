import bz2
import gzip
import json
import lzma
import tracemalloc

import pyarrow as pa
import pytest
from google.protobuf.json_format import MessageToJson
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from eval_pipeline.demo.scripted_model import Use
from eval_pipeline.demo.tools import search_stock
from eval_pipeline.traces.formats import UnknownFormatError, read_spans
from eval_pipeline.traces.limits import TOO_DEEP, TOO_LARGE, text_problem
from eval_pipeline.traces.mapper import map_session
from eval_pipeline.traces.span import Reject, Span
from support.spans import lines, read, request, session_of, turn
from support.strands_run import as_json, mapped, recording, scripted_agent


@pytest.fixture(scope="module")
def real_spans():
    attributes = {"tags": ["a", "ü"], "ratio": 0.5, "beta": False, "count": 0, "empty": ""}
    with recording() as exporter:
        use = Use("search_stock", {"body": "suv", "max_price": 20000})
        scripted_agent([use], "Ja, größer 車", tools=[search_stock], trace_attributes=attributes)("Ein SUV?")
    return exporter.get_finished_spans()


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


def framed(messages):
    return b"".join(len(message).to_bytes(4) + message for message in messages)


def json_lines(spans):
    return b"".join(as_json([span]) + b"\n" for span in spans)


def protobufs(spans):
    return [encode_spans([span]).SerializeToString() for span in spans]


def indented(spans, indent=2):
    return json.dumps(json.loads(as_json(spans)), indent=indent, ensure_ascii=False).encode()


ENCODINGS = {
    "lines": json_lines,
    "no final newline": lambda spans: json_lines(spans).rstrip(),
    "crlf and blank lines": lambda spans: b"\r\n \r\n" + json_lines(spans).replace(b"\n", b"\r\n\r\n"),
    "byte-order mark": lambda spans: b"\xef\xbb\xbf" + json_lines(spans),
    "utf-16": lambda spans: indented(spans).decode().encode("utf-16"),
    "indented": indented,
    "indented by nothing": lambda spans: indented(spans, 0),
    "indented, after a newline": lambda spans: b"\n" + indented(spans),
    "indented, several": lambda spans: b"\n".join(indented([span]) for span in spans),
    "array": lambda spans: b"[\n" + b",\n".join(as_json([span]) for span in spans) + b"\n]\n",
    "gzip": lambda spans: gzip.compress(json_lines(spans)),
    "bzip2": lambda spans: bz2.compress(json_lines(spans)),
    "xz": lambda spans: lzma.compress(json_lines(spans)),
    "zstd": lambda spans: b"".join(zstd(as_json([span]) + b"\n") for span in spans),
    "protobuf": lambda spans: encode_spans(spans).SerializeToString(),
    "protobuf, gzip": lambda spans: gzip.compress(encode_spans(spans).SerializeToString()),
    "collector protobuf": lambda spans: framed(protobufs(spans)),
    "collector protobuf, zstd": lambda spans: framed(map(zstd, protobufs(spans))),
    "collector json, zstd": lambda spans: framed(zstd(as_json([span])) for span in spans),
    "base64 ids and enum names": lambda spans: MessageToJson(encode_spans(spans)).encode(),
    "snake case": lambda spans: MessageToJson(encode_spans(spans), preserving_proto_field_name=True).encode(),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_gives_the_same_session(real_spans, encoding):
    spans = read(ENCODINGS[encoding](real_spans))
    session = map_session("s", spans, {})
    assert {span.span_id for span in spans} == {f"{span.context.span_id:016x}" for span in real_spans}
    assert session == mapped(real_spans)
    assert session.output == "Ja, größer 車"
    assert (
        session.metadata.items() >= {"tags": ["a", "ü"], "ratio": 0.5, "beta": False, "count": 0, "empty": ""}.items()
    )


def split(items):
    rejects = [Reject(each.location, each.reason) for each in items if isinstance(each, Reject)]
    return [each for each in items if isinstance(each, Span)], rejects


def test_a_cut_last_line_costs_only_itself():
    spans, rejects = split(read(lines(turn(tools=["a"]))[:-40]))
    assert (len(spans), rejects) == (2, [Reject("3", "the record is cut off")])


def test_a_cut_first_line_or_a_title_costs_only_itself():
    for first in (b'{"resourceSpans":[{', b"Exported traces", b'ue":"x"}}]}]}]}'):
        spans, rejects = split(read(first + b"\n" + lines(turn())))
        assert (len(spans), [each.location for each in rejects]) == (2, ["1"])


def test_a_live_file_with_only_half_a_line_is_still_a_trace_file():
    assert read(lines(turn())[:50]) == [Reject("1", "the record is cut off")]


def test_cut_binary_and_compressed_files_keep_their_whole_records(real_spans):
    spans, rejects = split(read(framed(protobufs(real_spans))[:-9]))
    assert (len(spans), rejects) == (len(real_spans) - 1, [Reject(str(len(real_spans)), "the record is cut off")])
    many = lines(span for number in range(300) for span in turn(asked=str(number)))
    spans, rejects = split(read(gzip.compress(many)[:-60]))
    assert 500 < len(spans) < 600
    assert "cut off" in rejects[-1].reason


def test_times_in_any_spelling_give_one_order_and_a_bad_one_is_rejected():
    spans = turn(tools=["first", "second", "third", "fourth", "lost"])
    spans[2]["startTimeUnixNano"] = int(spans[2]["startTimeUnixNano"])
    spans[3]["startTimeUnixNano"] = "2026-12-01T12:00:03Z"
    spans[4]["startTimeUnixNano"] = "2026-12-01T12:00:04.000000001"
    spans[5]["startTimeUnixNano"] = "2026-12-01T07:00:05-05:00"
    spans[6]["startTimeUnixNano"] = "yesterday"
    good, rejects = split(read(json.dumps(request(spans[::-1])).encode()))
    assert [call.name for call in map_session("s", good, {}).tool_calls] == ["first", "second", "third", "fourth"]
    assert rejects == [Reject("1 (span 1)", "the time 'yesterday' is neither nanoseconds nor ISO 8601")]


def test_nanoseconds_are_not_rounded():
    span = turn()[0] | {"startTimeUnixNano": "1796126400000000001"}
    assert read(lines([span]))[0].start_time == 1796126400000000001


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"startTimeUnixNano": "1796126400000"}, "must be in nanoseconds"),
        ({"startTimeUnixNano": "9" * 30}, "outside 1971 to 2262"),
        ({"spanId": ""}, "no span id"),
        ({"traceId": "0" * 32}, "no trace id"),
        ({"attributes": "none"}, "attributes"),
        ({"name": 5}, "name"),
    ],
)
def test_a_bad_span_does_not_cost_its_neighbours(change, reason):
    root, model = turn()
    good, (reject,) = split(read(json.dumps(request([root | change, model])).encode()))
    assert [span.span_id for span in good] == [model["spanId"]]
    assert reason in reject.reason


@pytest.mark.parametrize("key", [b'"spans"', b'"scopeSpans"'])
def test_spans_under_a_misspelt_key_do_not_vanish(key):
    assert [type(each) for each in read(lines(turn()).replace(key, key.upper(), 1))] == [Reject, Span]


def test_ids_in_either_case_are_the_same_ids():
    spans = [
        span | {key: span[key].replace("0", "a") for key in ("traceId", "spanId", "parentSpanId")} for span in turn()
    ]
    shouted = spans[1] | {key: spans[1][key].upper() for key in ("traceId", "spanId", "parentSpanId")}
    assert session_of([spans[0], shouted]) == session_of(spans)


def test_bytes_that_are_not_utf8_are_rejected_even_where_nothing_decodes_them():
    root, model = turn(asked="café")
    spans, rejects = split(read(lines([root]).replace(b"caf", b"ca\xe9") + lines([model])))
    assert (len(spans), rejects) == (1, [Reject("1", "the record is not valid UTF-8")])


@pytest.mark.parametrize("content", [b"hello\nworld\n", b"a,b\n1,2\n", b'{"rows": []}', b"[1, 2]", bytes(range(256))])
def test_other_files_are_in_no_known_format(content):
    with pytest.raises(UnknownFormatError):
        read(content)


def test_a_syntax_error_in_an_indented_file_names_its_line(real_spans):
    text = indented(real_spans).split(b"\n")
    text[4:4] = [b"", b"   oops"]
    with pytest.raises(UnknownFormatError) as raised:
        read(b"\n".join(text))
    assert raised.value.first.location == "6"


@pytest.mark.parametrize("depth", [201, 900, 100_000])
def test_deep_nesting_is_refused(depth):
    deep = b'{"resourceSpans": [], "x": ' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}\n"
    spans, rejects = split(read(lines(turn()) + deep + lines(turn())))
    assert (len(spans), rejects) == (4, [Reject("3", TOO_DEEP)])


@given(
    st.integers(0, 400), st.integers(0, 130), st.sampled_from([(b"[", b"]"), (b'{"a":', b"}"), (b'[1, "[", ', b"]")])
)
def test_the_depth_limit_is_exact(depth, padding, level):
    text = b" " * padding + level[0] * depth + b'"\\"{{"' + level[1] * depth
    assert (text_problem(text) == TOO_DEEP) == (depth > 200)


def test_brackets_in_text_are_not_nesting():
    assert session_of(turn(answer="[{" * 5000)).output == "[{" * 5000


def test_a_huge_line_is_refused_without_being_held(tmp_path):
    path = tmp_path / "huge.jsonl.gz"
    with gzip.open(path, "wb", compresslevel=1) as file:
        file.write(b'{"resourceSpans": "')
        file.writelines([b"x" * 2**20] * 300)
        file.write(b'"}\n' + lines(turn()))
    tracemalloc.start()
    with path.open("rb") as stream:
        spans, rejects = split([item for batch in read_spans(stream) for item in batch])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(spans), rejects) == (2, [Reject("1", TOO_LARGE)])
    assert peak < 100 * 2**20
