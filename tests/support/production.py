"""Made-up production traffic for the monitors, through the real stages, and a webhook on loopback."""

import json
import threading
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from eval_pipeline.monitors.watch import Watch
from eval_pipeline.times import today
from support.spans import Trace

# A code check under the judge's name, so that the default monitor of that name has something to watch.
SOLVED = {"type": "contains", "value": "solved", "name": "goal_success_rate"}
SECRET = "T0123/B0456/s3cr3tT0ken"


def ago(days):
    return today() - timedelta(days=days)


def midnight(day):
    return datetime.combine(day, time(), UTC)


def traffic(day, n=30, failing=0, version="1", seconds=1, tokens=100, hour=0, prefix="s", answer="solved, politely"):
    """One-turn sessions, a second apart. The first ones fail."""
    spans = []
    for number in range(n):
        trace = Trace(f"{day}T{hour:02}:{number // 60:02}:{number % 60:02}", f"{prefix}-{version}-{day}-{number:03}")
        text = "stuck" if number < failing else answer
        root = trace.agent(f"Help {trace.session}", text, end=seconds, **{"gen_ai.agent.version": version})
        trace.model(root, 0, 0.5, (tokens + number % 7, 10))
        spans += trace.spans
    return spans


def evaluate(project, first, last=None):
    """Runs the stages and the monitors from `first` to `last` days ago. Returns the readings and the alerts."""
    last = first if last is None else last
    project.run_days(str(ago(first)), str(ago(last)))
    return Watch(project.pipeline()).run([ago(each) for each in range(first, last - 1, -1)])


def statuses(readings, monitor):
    return [each.status for each in readings if each.monitor == monitor]


class Receiver(ThreadingHTTPServer):
    """Answers each request with the next of `replies`, and then with `status`."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.status, self.replies, self.taken, self.requests = 200, [], [], []
        self.url = f"http://127.0.0.1:{self.server_port}/services/{SECRET}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = server.replies.pop(0) if server.replies else server.status
        server.requests.append((self.path, self.headers))
        if status == 200:
            server.taken.append(body)
        reply = json.dumps({"error": f"no luck at {self.path}"}).encode()  # as servers that echo the address do
        with suppress(ConnectionError):
            self.send_response(status)
            for name, text in {"Content-Length": len(reply), "Retry-After": 0, "Location": server.url}.items():
                self.send_header(name, str(text))
            self.end_headers()
            self.wfile.write(reply)

    def log_message(self, *_):
        pass
