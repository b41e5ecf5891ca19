"""A stand-in for a model's server, with OpenAI's API. A few rules answer, so its verdicts say nothing of any model."""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


def answer(prompt: str, schema: dict[str, Any]) -> dict[str, Any]:
    if "label" in schema["properties"]:  # a judge, whose labels run from the worst to the best, and then `unknown`
        labels = json.loads(prompt.rpartition("Labels: ")[2])[:-1]
        if "<tool_error" in prompt and "Your loan is renewed" in prompt:
            return {"reason": "The agent announced a renewal that failed.", "label": labels[0]}
        return {"reason": "No rule of the stand-in objects.", "label": labels[-1]}
    if "Your loan is renewed" in prompt:  # otherwise it plays the simulated user
        return {"reason": "The loan is renewed.", "status": "goal_reached", "message": ""}
    return {"reason": "The agent needs the id.", "status": "continue", "message": "It is L-13."}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.reply({"data": [{"id": "stand-in"}]})

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = request["messages"][-1]["content"]
        content = json.dumps(answer(prompt, request["response_format"]["json_schema"]["schema"]))
        usage = {"prompt_tokens": len(str(request["messages"])) // 4, "completion_tokens": len(content) // 4}
        self.reply({"choices": [{"message": {"content": content}, "finish_reason": "stop"}], "usage": usage})

    def reply(self, body: dict[str, Any]) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *args: Any) -> None:
        pass


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
