"""The same job with strands-agents-evals, tuned.

Its spans are grouped by session beforehand, off the clock. It has no OTLP reader, so it gets a fast one that makes
only the fields its mapper reads. One event loop, 100 cases an Experiment, 64 workers, no garbage collection, and
only the scores kept.
"""

import asyncio
import gc
import json
import sys
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from strands_evals import Case, Experiment
from strands_evals.evaluators import Contains, StartsWith, ToolCalled
from strands_evals.mappers import StrandsInMemorySessionMapper
from strands_evals.types.trace import AgentInvocationSpan

from benchmarks.measure import measure


class Value(Struct, rename="camel"):
    string_value: str | None = None
    int_value: int | None = None


class Pair(Struct):
    key: str
    value: Value


class Event(Struct):
    name: str
    attributes: list[Pair]


class OtlpSpan(Struct, rename="camel"):
    trace_id: str
    span_id: str
    parent_span_id: str
    name: str
    start_time_unix_nano: int
    end_time_unix_nano: int
    attributes: list[Pair]
    events: list[Event]


class Scoped(Struct):
    spans: list[OtlpSpan]


class Group(Struct, rename="camel"):
    scope_spans: list[Scoped]


class Request(Struct, rename="camel"):
    resource_spans: list[Group]


class Context(Struct):
    trace_id: int
    span_id: int


class SdkEvent(Struct):
    name: str
    attributes: dict[str, Any]


class SdkSpan(Struct):
    name: str
    context: Context
    parent: Context | None
    start_time: int
    end_time: int
    attributes: dict[str, Any]
    events: list[SdkEvent]


decode_session = msgspec.json.Decoder(tuple[str, list[Request]], strict=False).decode


def as_dict(pairs: list[Pair]) -> dict[str, Any]:
    return {pair.key: pair.value.string_value or pair.value.int_value for pair in pairs}


def as_sdk(span: OtlpSpan) -> SdkSpan:
    trace_id = int(span.trace_id, 16)
    return SdkSpan(
        span.name,
        Context(trace_id, int(span.span_id, 16)),
        Context(trace_id, int(span.parent_span_id, 16)) if span.parent_span_id else None,
        span.start_time_unix_nano,
        span.end_time_unix_nano,
        as_dict(span.attributes),
        [SdkEvent(event.name, as_dict(event.attributes)) for event in span.events],
    )


async def score(traces: Path, out: Path) -> None:
    evaluators = [
        ToolCalled("search_stock", name="tool_called"),
        Contains("a month", name="contains"),
        StartsWith("We have", name="starts_with"),
    ]
    mapper, scores, batch = StrandsInMemorySessionMapper(), [], {}

    async def task(case: Case) -> dict[str, Any]:
        groups = (group for request in batch.pop(case.name) for group in request.resource_spans)
        spans = [as_sdk(span) for group in groups for scoped in group.scope_spans for span in scoped.spans]
        session = mapper.map_to_session(spans, case.name)
        agent = next(span for span in session.traces[-1].spans if isinstance(span, AgentInvocationSpan))
        return {"output": agent.agent_response, "trajectory": session}

    with traces.open("rb", buffering=2**20) as file:
        while batch := dict(map(decode_session, islice(file, 100))):
            experiment = Experiment(cases=[Case(name=name, input="") for name in batch], evaluators=evaluators)
            report = await experiment.run_evaluations_async(task, max_workers=64)
            scores += [
                (case["name"], case["evaluator"], value)
                for case, value in zip(report.cases, report.scores, strict=True)
            ]
    out.write_text(json.dumps(scores))


if __name__ == "__main__":
    gc.disable()
    measure(lambda: asyncio.run(score(*map(Path, sys.argv[1:]))))
