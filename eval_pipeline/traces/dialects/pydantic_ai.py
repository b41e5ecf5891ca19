"""Pydantic AI: plain GenAI, with the answer in an attribute of its own and other names in its older format."""

from dataclasses import replace

from eval_pipeline.traces.dialects.genai import GENAI
from eval_pipeline.traces.messages import Message, as_text, parsed, result_text
from eval_pipeline.traces.step import Kind, Step

_OLDER_KINDS: dict[str, Kind] = {"agent run": "agent", "running tool": "tool"}


def _outputs(step: Step) -> list[Message]:
    answer = step.attributes.get("final_result")
    return GENAI.outputs(step) if answer is None else [Message("assistant", as_text(answer))]


PYDANTIC_AI = replace(
    GENAI,
    name="Pydantic AI",
    recognises=lambda step: step.span.scope == "pydantic-ai" or "pydantic_ai.all_messages" in step.attributes,
    kind=lambda step: GENAI.kind(step) or _OLDER_KINDS.get(step.span.name),
    outputs=_outputs,
    agent_name=("agent_name", *GENAI.agent_name),
    arguments=(*GENAI.arguments, lambda step: parsed(step.attributes.get("tool_arguments"))),
    result=(*GENAI.result, lambda step: result_text(step.attributes.get("tool_response"))),
)
