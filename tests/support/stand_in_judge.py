"""A stand-in for an OpenAI-compatible server. It follows a script, and no model is behind it."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Response(NamedTuple):
    status: int
    body: object
    headers: dict = {}


def completion(content, finish_reason="stop"):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 400}}
    choice = {"message": {"role": "assistant", "content": content}, "finish_reason": finish_reason}
    return Response(200, {"choices": [choice], "usage": usage})


def verdict(label):
    return completion(json.dumps({"reason": "As scripted.", "label": label}))


class StandInJudge(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = lambda prompt: verdict("yes")
        self.requests, self.keys = [], []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def prompts(self):
        return [request["messages"][-1]["content"] for request in self.requests]

    def settings(self, **more):
        return {"model": "openai:stand-in", "base_url": f"http://127.0.0.1:{self.server_port}/v1"} | more


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(Response(200, {"data": []}))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.keys.append(self.headers["Authorization"])
        self._send(self.server.script(request["messages"][-1]["content"]))

    def _send(self, response):
        body = json.dumps(response.body).encode()
        with suppress(ConnectionError):
            self.send_response(response.status)
            for name, text in {"Content-Length": len(body), **response.headers}.items():
                self.send_header(name, str(text))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass
