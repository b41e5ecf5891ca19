"""Stands before a server on loopback, so that a test can take it away and bring it back."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class TcpProxy:
    """While the server is away, open connections are cut and new ones refused."""

    def __init__(self, url):
        self.n_outages = 0
        self._server = urlsplit(url).hostname, urlsplit(url).port
        self._port = _bound(0)  # keeps the port ours while nothing listens
        self.url = f"http://127.0.0.1:{self._port.getsockname()[1]}"
        self._sockets, self._plan = [], None
        self._lock = threading.Lock()

    def __enter__(self):
        self.come_back()
        return self

    def __exit__(self, *_):
        self._cut()
        self._port.close()

    def go_away(self, at, seconds=None):
        """Goes once the server has been sent bytes that hold `at`, so their reply is lost. By default, for good."""
        self._plan = at, seconds

    def come_back(self):
        with suppress(OSError):  # the test has ended
            listener = _bound(self._port.getsockname()[1])
            listener.listen(128)
            self._sockets.append(listener)
            _start(self._accept, listener)

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                client, server = listener.accept()[0], socket.create_connection(self._server)
                for each in (client, server):
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._sockets += [client, server]
                _start(self._pass_on, client, server, True)
                _start(self._pass_on, server, client, False)

    def _pass_on(self, source, target, is_request):
        with suppress(OSError):
            while data := source.recv(2**16):
                with self._lock:
                    target.sendall(data)
                    if is_request and self._plan and self._plan[0] in data:
                        (_, seconds), self._plan = self._plan, None
                        self.n_outages += 1
                        self._cut()
                        if seconds is not None:
                            threading.Timer(seconds, self.come_back).start()
        with suppress(OSError):
            target.shutdown(socket.SHUT_WR)

    def _cut(self):
        sockets, self._sockets = self._sockets, []
        for each in sockets:
            with each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


def _bound(port):
    bound = socket.socket()
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    bound.bind(("127.0.0.1", port))
    return bound


def _start(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()
