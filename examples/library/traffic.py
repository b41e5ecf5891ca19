"""Stands in for production: runs the agent for the last 30 days, and writes its spans as an OpenSearch bulk file."""

import json
import logging
import random
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from agent import desk_agent
from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

CONVERSATIONS = (
    ["Do you have Emma?"],
    ["Please renew L-11."],
    ["Do you have Kim?", "Then renew L-12, please."],
)
RARE = ["Do you have Ulysses?"]  # once a week


def flat(attributes: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    return {prefix + key.replace(".", "@"): value for key, value in attributes.items()}


def document(span: ReadableSpan, age: timedelta) -> dict[str, Any]:
    """A span as Data Prepper stores it, moved into the past."""
    start, end = (datetime.fromtimestamp(ns / 1e9, UTC) - age for ns in (span.start_time, span.end_time))
    return {
        "traceId": f"{span.context.trace_id:032x}",
        "spanId": f"{span.context.span_id:016x}",
        "parentSpanId": f"{span.parent.span_id:016x}" if span.parent else "",
        "name": span.name,
        "startTime": start.isoformat(),
        "endTime": end.isoformat(),
        "status.code": span.status.status_code.value,
        "status.message": span.status.description or "",
        "instrumentationScope.name": span.instrumentation_scope.name,
        "events": [{"name": event.name, "attributes": flat(event.attributes)} for event in span.events],
    } | flat(span.attributes, "span.attributes.")


def main() -> None:
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    logging.getLogger("strands").setLevel(logging.CRITICAL)  # the tools' errors are in the spans

    random.seed(0)  # the same ids each time, so that loading the spans twice adds nothing
    lines = []
    for days_ago in range(30, 0, -1):
        noon = datetime.now(UTC).replace(hour=12, minute=0) - timedelta(days=days_ago)
        version = "2.0" if days_ago <= 10 else "1.0"
        for number, messages in enumerate([*CONVERSATIONS, RARE] if days_ago % 7 == 0 else CONVERSATIONS):
            age = datetime.now(UTC) - noon
            agent = desk_agent(version, f"chat-{31 - days_ago:02}-{number}", seed=days_ago + number)
            for message in messages:
                agent(message)
            for span in exporter.get_finished_spans():
                lines += [{"index": {"_id": f"{span.context.span_id:016x}"}}, document(span, age)]
            exporter.clear()

    Path("traces").mkdir(exist_ok=True)
    Path("traces/spans.ndjson").write_text("".join(json.dumps(line) + "\n" for line in lines))
    print(f"Wrote {len(lines) // 2} spans to traces/spans.ndjson.")


if __name__ == "__main__":
    main()
