"""A loopback HTTP server whose answers, and faults, a test scripts."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

import urllib3


class Request(NamedTuple):
    method: str
    target: str
    headers: dict
    data: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))

    @property
    def json(self):
        return json.loads(self.data or "{}")


class Reply(NamedTuple):
    status: int
    body: object = b""
    headers: dict = {}

    @property
    def data(self):
        return self.body if isinstance(self.body, bytes) else json.dumps(self.body).encode()

    def cut_off(self, honestly=False):
        """Half of the reply: with its true length, or on a connection that breaks."""
        data = self.data
        return Reply(self.status, data[: len(data) // 2], {} if honestly else {"Content-Length": len(data)})


class ScriptedServer(ThreadingHTTPServer):
    """`fault` is asked first, and returns a Reply, or None to let `answer` give one."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fault = lambda request: None
        self.requests = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Proxy(ScriptedServer):
    """Stands before a real service, to see its requests and to spoil its replies."""

    def __init__(self, service_url):
        super().__init__()
        self.service_url = service_url

    def answer(self, request):
        url = self.service_url + request.target
        sent = {"body": request.data or None, "headers": request.headers}
        real = urllib3.request(request.method, url, retries=False, timeout=60, **sent)
        return Reply(real.status, real.data)


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, {name.lower(): text for name, text in self.headers.items()}, data)
        self.server.requests.append(request)
        reply = self.server.fault(request) or self.server.answer(request)
        body = reply.data
        with suppress(ConnectionError):
            self.send_response(reply.status)
            for name, text in {"Content-Length": len(body), **reply.headers}.items():
                self.send_header(name, str(text))
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_POST = do_DELETE = _serve

    def log_message(self, *_):
        pass
