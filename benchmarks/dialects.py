"""CPU time a megabyte of each dialect and container, from a file to stored sessions, beside Strands.

    python -m benchmarks.dialects [MEGABYTES] [NAME...]

Each input is a recording from `tests/recorded`, repeated under new ids: one short conversation, held with each
framework. The baseline is Strands on that conversation. `strands_demo` has the demo's longer ones.
"""

import gzip
import json
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

import msgspec

from benchmarks import strands_traces
from benchmarks.measure import at_most, table
from eval_pipeline.lake import Lake
from eval_pipeline.sources.files import Files
from eval_pipeline.stages.fetch import fetch
from eval_pipeline.stages.sessions import build_sessions
from eval_pipeline.times import to_datetime
from eval_pipeline.traces.formats import read_spans
from eval_pipeline.traces.otlp import read_events
from eval_pipeline.traces.span import Span

RECORDED = Path(__file__).parents[1] / "tests" / "recorded"
_ROUNDS = 3
_TRACE_ID = re.compile(rb'("traceId":"[0-9a-f]{24})[0-9a-f]{8}')
_STRANDS_SPAN_BYTES = 3700


def _copies(text: bytes, size: int) -> bytes:
    template = _TRACE_ID.sub(rb"\1NUMBER__", text).replace(b"chat-1", b"chat-NUMBER__")
    return b"".join(template.replace(b"NUMBER__", b"%08x" % number) for number in range(size // len(template) + 1))


def _lines(records: Iterator[Any]) -> bytes:
    return b"".join(msgspec.json.encode(record) + b"\n" for record in records)


def _spans(text: bytes) -> list[Span]:
    return [span for batch in read_spans(BytesIO(text)) for span in batch if isinstance(span, Span)]


def _cloudwatch(span: Span) -> dict[str, Any]:
    return {
        "resource": {"attributes": msgspec.Raw(span.resource)},
        "scope": {"name": span.scope},
        "traceId": span.trace_id,
        "spanId": span.span_id,
        "parentSpanId": span.parent_span_id,
        "name": span.name,
        "startTimeUnixNano": span.start_time,
        "endTimeUnixNano": span.end_time,
        "attributes": msgspec.Raw(span.attributes),
        "events": [{"name": name, "attributes": fields} for name, fields in read_events(span.events)],
        "status": {"code": span.status.upper()},
    }


def _langfuse(span: Span) -> dict[str, Any]:
    """An OpenInference span as Langfuse's API returns it."""
    attributes = json.loads(span.attributes)
    kind = attributes.get("openinference.span.kind", "SPAN")
    return {
        "id": span.span_id,
        "traceId": span.trace_id,
        "parentObservationId": span.parent_span_id,
        "type": {"LLM": "GENERATION"}.get(kind, kind),
        "name": span.name,
        "startTime": to_datetime(span.start_time),
        "endTime": to_datetime(span.end_time or 0),
        "sessionId": attributes.get("session.id"),
        "input": attributes.pop("input.value", None),
        "output": attributes.pop("output.value", None),
        "metadata": {"attributes": attributes, "scope": {"name": span.scope}},
    }


def _chat() -> dict[str, Any]:
    """A support conversation of eight turns, with the sizes of a real one: a long policy, and records as results."""
    messages: list[dict[str, Any]] = [{"role": "system", "content": "Follow the policy for changes. " * 200}]
    for number in range(8):
        call = {"id": f"c{number}", "function": {"name": "find_order", "arguments": json.dumps({"order": number})}}
        messages += [
            {"role": "user", "content": "Please look at my order once more. " * 3},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": f"c{number}", "content": json.dumps([{"item": "lamp", "price": 19}] * 25)},
            {"role": "assistant", "content": "Here is what I found about your order. " * 8},
        ]
    return {"session_id": "chat-1", "messages": messages}


def inputs(size: int) -> dict[str, Callable[[], bytes]]:
    @cache
    def strands() -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            strands_traces.write(Path(folder), size // _STRANDS_SPAN_BYTES)
            return (Path(folder) / "arrival.jsonl").read_bytes()

    def recorded(name: str) -> bytes:
        return _lines(map(json.loads, gzip.decompress((RECORDED / f"{name}.json.gz").read_bytes()).splitlines()))

    def repeated(name: str) -> Callable[[], bytes]:
        return lambda: _copies(recorded(name), size)

    names = [path.name.partition(".")[0] for path in sorted(RECORDED.glob("*.gz"))]
    return {
        "strands_demo": strands,
        "strands": repeated("baseline/strands"),
        **{name: repeated(name) for name in names},
        "cloudwatch_unified": lambda: _lines(map(_cloudwatch, _spans(strands()))),
        "cloudwatch_split": repeated("split/langgraph_traceloop"),
        "langfuse": lambda: _copies(_lines(map(_langfuse, _spans(recorded("langgraph_openinference")))), size),
        "chat": lambda: _copies(_lines(iter([_chat()])), size),
    }


def cpu_seconds(path: Path) -> float:
    with tempfile.TemporaryDirectory() as lake:
        store, started = Lake(lake).store, time.process_time()
        fetched = fetch(store, {"files": Files([path], frozenset())}, [], configured=())
        assert build_sessions(store, sorted(fetched.files.days), prices={}, lookback_days=3)
        return time.process_time() - started


def main(megabytes: float, names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder, makers = Path(temporary), inputs(int(megabytes * 10**6))
        chosen = [name for name in makers if name.startswith("strands") or not names or name in names]
        sizes = {name: (folder / f"{name}.jsonl").write_bytes(makers[name]()) / 10**6 for name in chosen}
        # In rounds, so that a change in the machine's load falls on all alike.
        rounds = [
            {name: cpu_seconds(folder / f"{name}.jsonl") / sizes[name] for name in chosen} for _ in range(_ROUNDS)
        ]
    best = {name: min(each[name] for each in rounds) for name in chosen}
    ratios = {name: seconds / best["strands"] for name, seconds in best.items()}
    rows = [
        (f"`{name}`", f"{1000 * best[name]:.0f} ms", f"{ratio:.1f}", "" if name == "strands" else at_most(ratio, 2))
        for name, ratio in ratios.items()
    ]
    table((f"{megabytes:g} MB of", "CPU a megabyte", "Times `strands`", "Goal"), rows)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 20, sys.argv[2:])
