"""The Vercel AI SDK up to version 6. Version 7 writes plain GenAI."""

from dataclasses import replace

from eval_pipeline.traces.dialects.genai import GENAI
from eval_pipeline.traces.messages import Message, parsed, read_chat_message, result_text
from eval_pipeline.traces.state import read_state
from eval_pipeline.traces.step import Kind, Step

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("generateText", "streamText", "generateObject", "streamObject"), "agent"),
    "doGenerate": "model",
    "doStream": "model",
    "toolCall": "tool",
}


def _outputs(step: Step) -> list[Message]:
    get = step.attributes.get
    text, calls = get("ai.response.text", get("ai.response.object")), get("ai.response.toolCalls")
    return (
        []
        if text is None and calls is None
        else [read_chat_message({"content": text, "tool_calls": calls}, "assistant")]
    )


VERCEL = replace(
    GENAI,
    name="Vercel AI SDK",
    recognises=lambda step: "ai.operationId" in step.attributes,
    kind=lambda step: _KINDS.get(str(step.attributes["ai.operationId"]).rpartition(".")[2]),
    session_id=("ai.telemetry.metadata.sessionId",),
    inputs=lambda step: read_state(step.attributes.get("ai.prompt.messages", step.attributes.get("ai.prompt")), "user"),
    outputs=_outputs,
    agent_name=("ai.telemetry.functionId",),
    user_id=("ai.telemetry.metadata.userId", *GENAI.user_id),
    tool_definitions=("ai.prompt.tools",),
    tool_name=("ai.toolCall.name",),
    call_id=("ai.toolCall.id",),
    arguments=(lambda step: parsed(step.attributes.get("ai.toolCall.args")),),
    result=(lambda step: result_text(step.attributes.get("ai.toolCall.result")),),
    model=("ai.response.model", "ai.model.id"),
    input_tokens=("ai.usage.inputTokens", "ai.usage.promptTokens", *GENAI.input_tokens),
    cached_input_tokens=("ai.usage.cachedInputTokens",),
    output_tokens=("ai.usage.outputTokens", "ai.usage.completionTokens", *GENAI.output_tokens),
    time_to_first_token_ms=("ai.response.msToFirstChunk",),
    finish_reason=("ai.response.finishReason",),
)
