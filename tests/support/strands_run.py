"""Records the spans of real Strands agents, in any of their tracing modes."""

import json
import os
from contextlib import contextmanager
from unittest import mock

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from strands import Agent

from eval_pipeline.demo.scripted_model import ScriptedModel
from eval_pipeline.traces.export import export_request
from eval_pipeline.traces.mapper import map_session
from support.spans import read

MODES = {
    "default": "",
    "latest": "gen_ai_latest_experimental",
    "attributes": "gen_ai_latest_experimental,gen_ai_span_attributes_only",
}


@contextmanager
def recording(mode=""):
    """An exporter that gets the spans of agents made inside the block."""
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    with (
        mock.patch.dict(os.environ, OTEL_SEMCONV_STABILITY_OPT_IN=mode),
        mock.patch("opentelemetry.trace.get_tracer_provider", return_value=provider),
        mock.patch("strands.telemetry.tracer._tracer_instance", None),
    ):
        yield exporter


def scripted_agent(*replies, **settings):
    """A real agent whose model gives these replies in order. An exception is raised."""
    script = iter(replies)

    def reply(messages):
        if isinstance(answer := next(script), Exception):
            raise answer
        return answer

    return Agent(model=ScriptedModel(reply), callback_handler=None, **settings)


def as_json(spans):
    return json.dumps(export_request(spans)).encode()


def mapped(spans):
    return map_session("s", read(as_json(spans)), {})
