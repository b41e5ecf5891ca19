"""Serves the pages on loopback."""

import os
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from importlib import import_module
from urllib.parse import parse_qsl

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from eval_pipeline.config import Config
from eval_pipeline.errors import InputError, PipelineError
from eval_pipeline.viewer.guard import Guard, from_elsewhere
from eval_pipeline.viewer.pages import ROUTES
from eval_pipeline.viewer.render import load_templates, render
from eval_pipeline.viewer.routing import Handler, Page, Query, Site
from eval_pipeline.viewer.sandbox import Sandbox

HOST, FIRST_PORT = "127.0.0.1", 7575
_N_PORTS = 10


def build_app(config: Config, annotator: str, token: str, sandbox: Sandbox | None = None) -> Starlette:
    lake = config.open_lake()
    site = Site(config, lake, sandbox or Sandbox(str(lake.store.root)), annotator)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        site.sandbox.prepare()
        yield
        site.sandbox.close()

    async def endpoint(handler: Handler, request: Request) -> Response:
        values = dict(request.query_params) | dict(parse_qsl((await request.body()).decode(errors="replace")))
        return await run_in_threadpool(_answer, site, handler, request, Query(values, from_elsewhere(request.headers)))

    def trouble(status: int, message: str, request: Request, _: Exception) -> Response:
        return _html(site, request, Page("problem.html", {"message": message}), status)

    return Starlette(
        routes=[
            *(Route(path, partial(endpoint, handler), methods=[method]) for (method, path), handler in ROUTES.items()),
            Mount("/static", StaticFiles(packages=[(__package__, "static")])),
        ],
        middleware=[Middleware(Guard, token)],
        exception_handlers={
            404: partial(trouble, 404, "There is no such page."),
            500: partial(trouble, 500, "The viewer failed. The cause is in the terminal where it runs."),
        },
        lifespan=lifespan,
    )


def _answer(site: Site, handler: Handler, request: Request, query: Query) -> Response:
    try:
        answer = handler(site, query)
        return _html(site, request, answer) if isinstance(answer, Page) else answer
    except (PipelineError, OSError) as error:
        status = 400 if isinstance(error, InputError) else 503
        return _html(site, request, Page("problem.html", {"message": str(error)}), status)


def _html(site: Site, request: Request, page: Page, status: int = 200) -> Response:
    shared = {"live": True, "path": request.url.path, "lake": str(site.lake.store.root)}
    return HTMLResponse(render(page.template, **shared, **page.values), status)


def listen(port: int | None) -> socket.socket:
    """On the given port, or else the first free one of a few, so that links stay good from one start to the next."""
    for candidate in range(FIRST_PORT, FIRST_PORT + _N_PORTS) if port is None else [port]:
        try:
            return socket.create_server((HOST, candidate))
        except OSError as error:
            reason = os.strerror(error.errno or 0)
    raise InputError(f"Cannot listen on port {candidate}: {reason}. Choose another with --port.")


def serve(config: Config, port: int | None, annotator: str, ready: Callable[[str], None]) -> None:
    """Until interrupted. `ready` gets the link that lets a browser in."""
    app = build_app(config, annotator, token := secrets.token_urlsafe())
    with listen(port) as listener, suppress(KeyboardInterrupt):
        _warm_up()
        ready(f"http://{HOST}:{listener.getsockname()[1]}/?token={token}")
        server_for(app).run([listener])


def _warm_up() -> None:
    """Loads what the first visit to each page would otherwise wait for. Arrow imports pandas on its first use."""
    for module in ("scipy.special", "pandas", "pyarrow.dataset"):
        import_module(module)
    load_templates()


def server_for(app: Starlette) -> uvicorn.Server:
    options = uvicorn.Config(app, log_level="warning", ws="none", proxy_headers=False, timeout_graceful_shutdown=2)
    return uvicorn.Server(options)
