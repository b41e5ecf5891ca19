"""Small hand-made traces in the OTel GenAI conventions, as OTLP/JSON."""

import json
from datetime import datetime
from io import BytesIO
from itertools import count

from eval_pipeline.times import to_ns
from eval_pipeline.traces.formats import read_spans
from eval_pipeline.traces.mapper import map_session

NOON = "2026-12-01T12:00:00"
_ids = count(1)


def value(item):
    if isinstance(item, bool):
        return {"boolValue": item}
    if isinstance(item, int):
        return {"intValue": str(item)}
    if isinstance(item, float):
        return {"doubleValue": item}
    return {"stringValue": item if isinstance(item, str) else json.dumps(item)}


def pairs(attributes):
    return [{"key": key, "value": value(item)} for key, item in attributes.items() if item is not None]


def said(role, *parts):
    return {"role": role, "parts": [{"type": "text", "content": p} if isinstance(p, str) else p for p in parts]}


def asks(call_id, name, **arguments):
    return {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}


def returns(call_id, response):
    return {"type": "tool_call_response", "id": call_id, "response": response}


class Trace:
    """Times are seconds after `at`."""

    def __init__(self, at=NOON, session=None):
        self.id, self.zero, self.session = f"{next(_ids):032x}", to_ns(datetime.fromisoformat(at)), session
        self.spans = []

    def span(self, name, parent=None, start=0, end=1, error=None, attributes=None):
        span = {
            "traceId": self.id,
            "spanId": f"{next(_ids):016x}",
            "parentSpanId": parent["spanId"] if parent else "",
            "name": name,
            "startTimeUnixNano": str(self.zero + round(start * 1e9)),
            "endTimeUnixNano": "0" if end is None else str(self.zero + round(end * 1e9)),
            "attributes": pairs(({} if parent else {"session.id": self.session}) | (attributes or {})),
            "status": {"code": 2, "message": error} if error else {},
        }
        self.spans.append(span)
        return span

    def agent(self, asked="Hi", answer="Hello", name="helper", parent=None, start=0, end=10, error=None, **more):
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": name,
            "gen_ai.input.messages": None if asked is None else [said("user", asked)],
            "gen_ai.output.messages": None if answer is None else [said("assistant", answer)],
        }
        return self.span(f"invoke_agent {name}", parent, start, end, error, attributes | more)

    def model(self, parent, start=1, end=2, tokens=(100, 10), inputs=None, output=None, error=None, **more):
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": "small",
            "gen_ai.usage.input_tokens": tokens[0],
            "gen_ai.usage.output_tokens": tokens[1],
            "gen_ai.input.messages": inputs,
            "gen_ai.output.messages": output and [output],
        }
        return self.span("chat small", parent, start, end, error, attributes | more)

    def tool(self, parent, name, start=2, end=None, arguments="{}", result="ok", error=None, call_id=None, **more):
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call_id,
            "gen_ai.tool.call.arguments": arguments,
            "gen_ai.tool.call.result": result,
        }
        return self.span(f"execute_tool {name}", parent, start, end or start + 0.5, error, attributes | more)


def turn(asked="Hi", answer="Hello", tools=(), at=NOON, session=None, **more):
    """The spans of one plain turn, the root first."""
    trace = Trace(at, session)
    root = trace.agent(asked, answer, **more)
    trace.model(root)
    for number, name in enumerate(tools):
        trace.tool(root, name, start=2 + number)
    return trace.spans


def request(spans, scope="tests", resource=None):
    scoped = {"scope": {"name": scope}, "spans": list(spans)}
    return {"resourceSpans": [{"resource": {"attributes": pairs(resource or {})}, "scopeSpans": [scoped]}]}


def lines(spans):
    """JSON Lines with one span a line."""
    return "".join(json.dumps(request([span])) + "\n" for span in spans).encode()


def read(data):
    return [item for batch in read_spans(BytesIO(data)) for item in batch]


def session_of(spans, prices=None):
    return map_session("s", read(lines(spans)), prices or {})
