"""Keeps other users and other sites from the viewer, and its pages from loading anything else."""

import re
from hashlib import sha256
from secrets import compare_digest

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port, so that a forwarded one works. A site that points its own name at this machine still sends that name.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_MAX_BODY = 2**16
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; style-src-attr 'unsafe-inline'; font-src 'self'; "
        "img-src data:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def from_elsewhere(headers: Headers) -> bool:
    """Whether the browser says that another site led here."""
    return headers.get("sec-fetch-site", "none") not in ("none", "same-origin")


def _refusal(method: str, headers: Headers) -> tuple[str, int] | None:
    host = headers.get("host", "")
    if not _LOOPBACK.fullmatch(host):
        return "The viewer answers only as 127.0.0.1 or localhost.", 403
    reads = method in ("GET", "HEAD")
    own_origin = headers.get("origin", f"http://{host}" if reads else None) == f"http://{host}"
    follows_link = reads and headers.get("sec-fetch-dest") == "document"
    if not own_origin or (from_elsewhere(headers) and not follows_link):
        return "The viewer takes requests only from its own pages.", 403
    length = headers.get("content-length", "")
    if not reads and not (length.isdecimal() and int(length) <= _MAX_BODY):
        return f"A request may hold at most {_MAX_BODY // 1024} kB.", 413
    return None


class Guard:
    """The first link holds the token, which a cookie then carries."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token
        self._cookie = f"viewer-{sha256(token.encode()).hexdigest()[:8]}"  # viewers on all ports share their cookies

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                # A page holds transcripts, which must not outlive `forget` in a browser's cache.
                caching = "no-cache" if scope["path"].startswith("/static/") else "no-store"
                MutableHeaders(scope=message).update(_HEADERS | {"Cache-Control": caching})
            await send(message)

        answer = self._answer(Request(scope)) if scope["type"] == "http" else None
        await (answer or self._app)(scope, receive, with_headers)

    def _answer(self, request: Request) -> Response | None:
        if refusal := _refusal(request.method, request.headers):
            return PlainTextResponse(*refusal)
        if self._is_token(request.query_params.get("token", "")):
            response = RedirectResponse(request.url.remove_query_params("token"), 303)
            response.set_cookie(self._cookie, self._token, httponly=True)
            return response
        if self._is_token(request.cookies.get(self._cookie, "")):
            return None
        return PlainTextResponse("First open the link that `eval-pipeline view` printed, which holds its token.", 403)

    def _is_token(self, given: str) -> bool:
        return compare_digest(given.encode(), self._token.encode())
