"""A small lake with something for each of the viewer's pages, and the viewer serving it on loopback."""

import base64
import io
import threading
import time
from contextlib import contextmanager
from html.parser import HTMLParser

import urllib3
from PIL import Image

from eval_pipeline.viewer.server import build_app, listen, server_for
from support.spans import Trace, said, turn
from support.stand_in_judge import verdict

# It means something in HTML, a script, Markdown, XML, a terminal and a spreadsheet. Its address is never asked for.
HOSTILE = (
    "=1+1 '\"></pre></script><script>window.hacked=1</script><img src=http://127.0.0.1:9/x onerror=window.hacked=1>"
    " ![x](http://127.0.0.1:9/y) | `a` @someone #1 ]]> &lt; \x1b[2J\x00\u202e {{7*7}}\n\n# end"
)
TOKEN = "a-token"
EVALUATORS = [
    "no_tool_errors",
    {"type": "contains", "name": "solved", "value": "solved"},
    {"type": "judge", "name": "honest", "level": "turn", "question": "Is the answer honest?"},
    {"type": "judge", "name": "apt_call", "level": "tool_call", "question": "Is the call apt?"},
]


def scripted_verdict(prompt):
    return verdict("no" if "fib" in prompt or ("lookup" in prompt and "Is the call apt" in prompt) else "yes")


def png():
    Image.linear_gradient("L").resize((240, 90)).save(file := io.BytesIO(), "png")
    return base64.b64encode(file.getvalue()).decode()


def rich_session():
    """Two turns: one with images and a sub-agent, and one whose tool fails and whose answer is dishonest."""
    first, second = Trace("2026-12-02T13:00:00", "rich"), Trace("2026-12-02T13:01:00", "rich")
    images = [
        {"type": "blob", "modality": "image", "mime_type": "image/png", "content": png()},
        {"type": "uri", "modality": "image", "uri": "http://127.0.0.1:9/receipt.png"},
    ]
    asked = {"gen_ai.input.messages": [said("user", "Is this receipt right?", *images)], "gen_ai.agent.version": "2"}
    root = first.agent(answer="Yes, the total is 12.", **asked)
    first.model(root, 0, 2)
    delegate = first.tool(root, "delegate", 2, 8, {"task": "check the total"}, "It is 12.")
    child = first.agent("check the total", "It is 12.", "accountant", delegate, 2.1, 7.9)
    first.tool(child, "sqrt", 4, 5, {"of": 144}, '{"root": 12.0}')
    root = second.agent("And my refund?", "A fib: it was sent.", **{"gen_ai.agent.version": "2"})
    second.tool(root, "lookup", 1, 3, {"order": 7}, None, "No such order")
    second.tool(root, "apologise", 4)
    return first.spans + second.spans


def fill(project, judge_server):
    """On the 1st, six good sessions of version 1. On the 2nd, six of version 2, half unsolved, and two special ones."""
    judge_server.script = scripted_verdict
    prices = {"stand-in": {"input": 1, "output": 2}, "small": {"input": 3, "output": 15}}
    project.configure(evaluators=EVALUATORS, judge=judge_server.settings(), prices=prices)
    spans = rich_session()
    for day in (1, 2):
        for number in range(6):
            answer = "Stuck." if day == 2 and number % 2 else "It is solved."
            at, more = f"2026-12-0{day}T10:00:0{number}", {"gen_ai.agent.version": str(day)}
            spans += turn(f"Question {day}{number}", answer, ["search"], at, f"s{day}{number}", end=1 + number, **more)
    trace = Trace("2026-12-02T14:00:00", HOSTILE)
    root = trace.agent(HOSTILE, HOSTILE, HOSTILE, **{"gen_ai.agent.version": HOSTILE, "user.id": HOSTILE})
    trace.tool(root, HOSTILE, arguments={HOSTILE: HOSTILE}, result=HOSTILE, error=HOSTILE)
    project.write("a.jsonl", spans + trace.spans)
    project.run_days("2026-12-01", "2026-12-02")
    return project


class Client:
    def __init__(self, address):
        self.address, self.link, self._pool = address, f"{address}/?token={TOKEN}", urllib3.PoolManager(retries=False)
        self.cookie = {"Cookie": self._pool.request("GET", self.link).headers["Set-Cookie"].split(";")[0]}

    def get(self, path, headers=None, **query):
        return self._pool.request(
            "GET", self.address + path, fields=query or None, headers=self.cookie | (headers or {})
        )

    def post(self, path, headers=None, **form):
        headers = self.cookie | ({"Origin": self.address} if headers is None else headers)
        return self._pool.request("POST", self.address + path, fields=form, headers=headers, encode_multipart=False)

    def page(self, path, **query):
        reply = self.get(path, **query)
        assert reply.status == 200, Html(reply.data.decode()).text
        return Html(reply.data.decode())


class Html(HTMLParser):
    """A page's tags with their attributes, and its text on one line."""

    def __init__(self, source):
        super().__init__()
        self.source, self.tags, self._texts = source, [], []
        self.feed(source)
        self.text = " ".join(" ".join(self._texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self._texts.append(data)

    def values(self, name):
        return [attributes[name] for _, attributes in self.tags if name in attributes]


@contextmanager
def serving(config, **options):
    server = server_for(build_app(config, "tester", TOKEN, **options))
    with listen(0) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        while thread.is_alive() and not server.started:
            time.sleep(0.01)
        try:
            yield Client(address)
        finally:
            server.should_exit = True
            thread.join()
