"""Records one conversation with each framework, for the tests of their dialects. The models are scripted.

The frameworks are not dependencies of this project. To record again, in an environment of their own:

    pip install langchain langgraph pydantic-ai-slim openai-agents opentelemetry-sdk \
        openinference-instrumentation-langchain openinference-instrumentation-openai-agents \
        opentelemetry-instrumentation-langchain
    python tests/recorded/record.py
"""

import gzip
import json
import re
import runpy
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

HERE = Path(__file__).parent
PROMPT, QUESTIONS = "You report the weather.", ("Weather in Oslo?", "And in Atlantis?")
# A dictionary is the arguments of a call to the tool. Each reply reads 100 tokens and writes 10.
REPLIES = iter([{"city": "Oslo"}, "It is 4 degrees in Oslo.", {"city": "Atlantis"}, "I could not find Atlantis."])
failure = LookupError


def get_weather(city: str) -> str:
    """Get the weather in a city."""
    if city != "Oslo":
        raise failure("no such city")
    return "4 degrees"


def langgraph():
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.prebuilt import ToolNode, create_react_agent

    class Scripted(BaseChatModel):
        _llm_type = "scripted"

        def bind_tools(self, tools, **settings):
            return self

        def _generate(self, messages, *args, **settings):
            reply, usage = next(REPLIES), {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
            calls = [] if isinstance(reply, str) else [{"name": "get_weather", "args": reply, "id": reply["city"]}]
            message = AIMessage("" if calls else reply, tool_calls=calls, usage_metadata=usage)
            return ChatResult(generations=[ChatGeneration(message=message)])

    tools = ToolNode([get_weather], handle_tool_errors=True)
    agent = create_react_agent(Scripted(), tools, prompt=PROMPT, checkpointer=InMemorySaver(), name="forecaster")
    for question in QUESTIONS:
        agent.invoke({"messages": [("user", question)]}, {"configurable": {"thread_id": "chat-1"}})


def langgraph_openinference():
    from openinference.instrumentation.langchain import LangChainInstrumentor

    LangChainInstrumentor().instrument()
    langgraph()


def langgraph_traceloop():
    from opentelemetry.instrumentation.langchain import LangchainInstrumentor

    LangchainInstrumentor().instrument()
    langgraph()


def pydantic_ai():
    from pydantic_ai import Agent, ModelRetry
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.usage import RequestUsage

    global failure
    failure = ModelRetry

    def scripted(messages, info):
        reply = next(REPLIES)
        part = TextPart(reply) if isinstance(reply, str) else ToolCallPart("get_weather", reply, reply["city"])
        return ModelResponse([part], usage=RequestUsage(input_tokens=100, output_tokens=10))

    Agent.instrument_all()
    agent, history = Agent(FunctionModel(scripted), name="forecaster", instructions=PROMPT, tools=[get_weather]), []
    for question in QUESTIONS:
        history = agent.run_sync(question, message_history=history, conversation_id="chat-1").all_messages()


class ScriptedServer(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        reply = next(REPLIES)
        message = {"role": "assistant", "content": reply}
        if isinstance(reply, dict):
            function = {"name": "get_weather", "arguments": json.dumps(reply)}
            message |= {
                "content": None,
                "tool_calls": [{"id": reply["city"], "type": "function", "function": function}],
            }
        usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"id": "1", "choices": [{"message": message}], "usage": usage}).encode())


def openai_agents_openinference():
    import agents
    from openai import AsyncOpenAI
    from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

    agents.set_trace_processors([])  # the default one uploads traces
    OpenAIAgentsInstrumentor().instrument()
    server = HTTPServer(("127.0.0.1", 0), ScriptedServer)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    client = AsyncOpenAI(base_url=f"http://127.0.0.1:{server.server_port}", api_key="none")
    model = agents.OpenAIChatCompletionsModel("scripted", client)
    agent = agents.Agent("forecaster", instructions=PROMPT, model=model, tools=[agents.function_tool(get_weather)])
    history = []
    for question in QUESTIONS:
        with trace.get_tracer("app").start_as_current_span("POST /chat", attributes={"session.id": "chat-1"}):
            history = agents.Runner.run_sync(agent, [*history, {"role": "user", "content": question}]).to_input_list()


def record(name):
    exporter, provider = InMemorySpanExporter(), TracerProvider(resource=Resource({"service.name": "weather"}))
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    globals()[name]()
    export_request = runpy.run_path("eval_pipeline/traces/export.py")["export_request"]
    text = json.dumps(export_request(exporter.get_finished_spans()))
    text = re.sub(r'(File \\+")[^"]*/', r"\1", text)  # stack traces name this machine's folders
    (HERE / f"{name}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    if sys.argv[1:]:
        record(sys.argv[1])
    else:  # each in a process of its own, since instrumenting is global
        for each in (langgraph_openinference, langgraph_traceloop, pydantic_ai, openai_agents_openinference):
            subprocess.run([sys.executable, __file__, each.__name__], check=True)
