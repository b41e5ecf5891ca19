"""A stand-in judge on loopback, in OpenAI's format and Bedrock's. No model is behind it.

python -m benchmarks.judge_server LATENCY LABEL [cache] prints its port. GET /counts gives what it has seen.
"""

import asyncio
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.request import ProxyHandler, build_opener

import msgspec

from benchmarks import prefix_cache

_REASON = "The agent looked the order up, and its answer agrees with what the tool returned."
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


class Judge:
    def __init__(self, latency: float, label: str, with_cache: bool) -> None:
        self.latency, self.label, self.with_cache = latency, label, with_cache
        self.counts: Counter[str] = Counter()
        self.cache: set[bytes] = set()

    def filled(self, schema: dict[str, Any]) -> dict[str, str]:
        """An object that fits the schema of any contender's verdict."""
        values = {}
        for name, field in schema["properties"].items():
            field = schema["$defs"][field["$ref"].rpartition("/")[2]] if "$ref" in field else field
            choices = field.get("enum") or [each["const"] for each in field.get("oneOf", ())]
            values[name] = choices[-1] if choices else self.label if name == "label" else _REASON
        return values

    def openai(self, request: dict[str, Any]) -> dict[str, Any]:
        if tools := request.get("tools"):
            tool = tools[0]["function"]
            function = {"name": tool["name"], "arguments": _text(self.filled(tool["parameters"]))}
            message: Any = {"content": None, "tool_calls": [{"id": "call", "type": "function", "function": function}]}
        else:
            message = {"content": _text(self.filled(request["response_format"]["json_schema"]["schema"]))}
        ending = "tool_calls" if tools else "stop"
        return {"id": "reply", "object": "chat.completion", "created": 0, "model": "stand-in"} | {
            "choices": [{"index": 0, "finish_reason": ending, "message": {"role": "assistant"} | message}],
            "usage": {"prompt_tokens": 1000, "completion_tokens": 30, "total_tokens": 1030},
        }

    def bedrock(self, request: dict[str, Any]) -> dict[str, Any]:
        if config := request.get("toolConfig"):
            tool = config["tools"][0]["toolSpec"]
            used = {"toolUseId": "call", "name": tool["name"], "input": self.filled(tool["inputSchema"]["json"])}
            block: Any = {"toolUse": used}
        else:
            block = {"text": _text({"reason": _REASON, "label": self.label})}
        return {
            "output": {"message": {"role": "assistant", "content": [block]}},
            "stopReason": "tool_use" if config else "end_turn",
            "usage": {"inputTokens": 1000, "outputTokens": 30, "totalTokens": 1030},
            "metrics": {"latencyMs": 1},
        }


class Connection(asyncio.Protocol):
    """Just enough HTTP, so that the server takes little of the CPU that the contenders need."""

    def __init__(self, judge: Judge) -> None:
        self.judge, self.received = judge, b""

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self.received += data
        head, complete, body = self.received.partition(b"\r\n\r\n")
        length = _LENGTH.search(head)
        if not complete or (length and len(body) < int(length[1])):
            return
        self.received, judge = b"", self.judge
        if head.startswith(b"GET"):
            self.reply(dict(judge.counts), [])
            return
        request, is_bedrock, entries = msgspec.json.decode(body), head.startswith(b"POST /model/"), []
        judge.counts["calls"] += 1
        if judge.with_cache:
            bill = (prefix_cache.marked if is_bedrock else prefix_cache.automatic)(judge.cache, request)
            judge.counts.update(sent=bill.sent, billed=round(bill.billed))
            entries = bill.entries
        reply = judge.bedrock(request) if is_bedrock else judge.openai(request)
        asyncio.get_running_loop().call_later(judge.latency, self.reply, reply, entries)

    def reply(self, content: object, entries: list[bytes]) -> None:
        self.judge.cache.update(entries)
        body = msgspec.json.encode(content)
        self.transport.write(
            b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
        )


def _text(value: object) -> str:
    return msgspec.json.encode(value).decode()


@contextmanager
def started(latency: float, *options: str) -> Iterator[str]:
    """The address of a judge in a process of its own."""
    command = [sys.executable, "-m", "benchmarks.judge_server", str(latency), *(options or ["useful"])]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield f"http://127.0.0.1:{server.stdout.readline().strip()}"
        finally:
            server.terminate()


def seen_by(url: str) -> dict[str, int]:
    with build_opener(ProxyHandler({})).open(f"{url}/counts") as counts:
        return msgspec.json.decode(counts.read(), type=dict[str, int])


async def serve(judge: Judge) -> None:
    server = await asyncio.get_running_loop().create_server(lambda: Connection(judge), "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(Judge(float(sys.argv[1]), sys.argv[2], "cache" in sys.argv[3:])))
