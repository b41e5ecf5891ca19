"""Reads Monocle's spans. Name it in evals.yaml as `dialects: [monocle_dialect:monocle]`."""

import ast
from typing import Any

from eval_pipeline import SpanView


def monocle(span: SpanView) -> dict[str, Any] | None:
    kind, name = span.attributes.get("span.type"), span.attributes.get("entity.1.name")
    given, answer = span.event("data.input").get("input"), span.event("data.output").get("response")
    if kind in ("agentic.request", "agentic.invocation"):
        session_id = span.attributes.get("scope.agentic.session")
        return {"kind": "agent", "agent": name, "input": given, "output": answer, "session_id": session_id}
    if kind == "agentic.tool.invocation":
        return {"kind": "tool", "tool": name, "arguments": given and ast.literal_eval(given), "result": answer}
    if kind == "inference":
        usage = span.event("metadata")
        return {
            "kind": "model",
            "model": span.attributes.get("entity.2.name"),
            "input_tokens": usage.get("prompt_tokens"),
            "output_tokens": usage.get("completion_tokens"),
        }
    return None
