"""Holds conversations with the agent, traced by the OpenTelemetry SDK, and writes the spans as a collector would."""

import logging
import os
import random
from datetime import UTC, date, datetime, time
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import msgspec
from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from eval_pipeline.demo.agent import NEW_VERSION, OLD_VERSION, dealer_agent
from eval_pipeline.progress import progress
from eval_pipeline.times import NS_PER_DAY, to_ns
from eval_pipeline.traces.export import export_request

DAYS, SESSIONS_A_DAY, RELEASE_DAY = 14, 40, 10
_OPENINGS = (
    "Do you have any {body}s under ${price:,}?",
    "I'm after a used {body}, ${price:,} at most.",
    "My budget is ${price:,}. What {body}s have you got?",
    "Looking for a {body} on a budget of ${price:,}.",
)
_FOLLOW_UPS = ("How many miles has it done?", "What would it cost over 48 months?", "And over 60 months?")
_SECOND = 10**9


def start_tracing() -> InMemorySpanExporter:
    """Sets this process's tracer provider. The user's OTEL_ settings are for their own agent, and are dropped."""
    for name in [name for name in os.environ if name.startswith(("OTEL_", "STRANDS_OTEL"))]:
        del os.environ[name]
    exporter = InMemorySpanExporter()
    provider = TracerProvider(resource=Resource({"service.name": "stock-assistant"}))
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    return exporter


def write_traffic(folder: Path, days: list[date]) -> None:
    """Writes a file for each day that has none yet."""
    exporter = start_tracing()
    logging.getLogger("strands").setLevel(logging.CRITICAL)  # the tools' errors are meant, and are in the traces
    with progress("Running the agent", len(days) * SESSIONS_A_DAY) as advance:
        for number, day in enumerate(days, 1):
            if (file := folder / f"{day}.jsonl").exists():
                continue
            rng, midnight = random.Random(number), to_ns(datetime.combine(day, time(), UTC))
            version = NEW_VERSION if number >= RELEASE_DAY else OLD_VERSION
            requests = []
            for count, offset in enumerate(sorted(rng.randrange(NS_PER_DAY) for _ in range(SESSIONS_A_DAY))):
                requests += converse(exporter, rng, version, f"chat-{number:02}-{count:02}", midnight + offset)
                advance(1)
            file.write_bytes(msgspec.json.Encoder().encode_lines(requests))


def converse(
    exporter: InMemorySpanExporter, rng: random.Random, version: str, session_id: str, clock: int, max_turns: int = 4
) -> list[dict[str, Any]]:
    """One conversation that starts at `clock`, as an export request for each turn."""
    agent = dealer_agent(version, **{"session.id": session_id, "user.id": f"customer-{rng.randrange(300)}"})
    body, price = rng.choice(("suv", "sedan", "truck", "hatchback")), rng.randrange(18, 31) * 1000
    messages = [
        rng.choice(_OPENINGS).format(body=body, price=price),
        *islice(cycle(_FOLLOW_UPS), rng.randrange(max_turns)),
    ]
    if rng.random() < 0.04:
        messages.append("Is V099 from your advert still there?")
    requests = []
    for message in messages:
        agent(message)
        requests.append(export_request(exporter.get_finished_spans()))
        exporter.clear()
        clock = _retime(requests[-1], rng, clock) + rng.randrange(10, 90) * _SECOND
    return requests


def _retime(request: dict[str, Any], rng: random.Random, clock: int) -> int:
    """Moves a turn into the past, in the same order, and gives the model and the tools plausible latencies."""
    moments = []
    for group in request["resourceSpans"]:
        for span in group["scopeSpans"][0]["spans"]:
            seconds = {"chat": 0.7, "execute_tool": 0.08}.get(span["name"].split()[0], 0)
            moments += [(span, "startTimeUnixNano", 0.0), (span, "endTimeUnixNano", seconds)]
            moments += [(event, "timeUnixNano", 0.0) for event in span["events"]]
    for holder, key, seconds in sorted(moments, key=lambda moment: int(moment[0][moment[1]])):
        clock += 100_000 + int(seconds * rng.lognormvariate(0, 0.45) * _SECOND)
        holder[key] = str(clock)
    return clock
