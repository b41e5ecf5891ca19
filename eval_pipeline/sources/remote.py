"""A configured source that is read by time window."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cached_property

from eval_pipeline.config import Config
from eval_pipeline.errors import PipelineError
from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.retry import Patience
from eval_pipeline.sources import Backend, Window
from eval_pipeline.sources.filters import TraceFilter
from eval_pipeline.sources.function import Function
from eval_pipeline.sources.pace import Paced
from eval_pipeline.sources.settings import FunctionSettings, ServiceSettings, SourceSettings
from eval_pipeline.traces.span import Batch, Reject

# How far a filter looks past a window's edges, for the span that decides a trace which crosses one.
_OVERLAP = timedelta(hours=1)


class Remote:
    """Making one needs no network. Its secrets are looked up when it is first read."""

    def __init__(self, config: Config, name: str, workers: int = 1) -> None:
        """`workers` is how many processes read it at once, and share its rate limit."""
        self.name = name
        self.settings: SourceSettings = config.sources[name]
        self._config = config
        code = Function(self.settings, config.folder).version if isinstance(self.settings, FunctionSettings) else None
        self.version = fingerprint(self.settings.place, self.settings.filters, code)
        self.patience = _patience(f"The source {name}", self.settings, workers)

    @cached_property
    def backend(self) -> Backend:
        with self._config.using("sources", self.name):
            return self._config.revealed(self.settings, "sources", self.name).connect(self._config, self.patience)

    def read(self, window: Window, only: TraceFilter | None = None) -> Iterator[Batch]:
        with self.discreetly():
            if only is None:
                yield from self.backend.read(window, None)
                return
            inside = window.nanoseconds
            for batch in only.apply(self.backend.read(window.widened(_OVERLAP), only)):
                yield [
                    item
                    for item in batch
                    if isinstance(item, Reject) or item.start_time in inside or (item.end_time or 0) in inside
                ]

    def check(self) -> str:
        with self.discreetly():
            return self.backend.check()

    @contextmanager
    def discreetly(self) -> Iterator[None]:
        """Keeps secrets out of errors, which may quote a server or a user's code."""
        try:
            yield
        except PipelineError as error:
            message = str(error)
            for secret in sorted([*self.settings.secrets, *self._config.secrets], key=len, reverse=True):
                message = message.replace(secret, "***") if len(secret) > 5 else message
            error.args = (message,)
            error.__context__ = error.__cause__ = None
            raise


def _patience(name: str, settings: SourceSettings, workers: int) -> Patience:
    if not isinstance(settings, ServiceSettings):
        return Patience(name)
    if rate := settings.requests_per_minute:
        return Paced(name, settings.patience, rate / workers)
    return Patience(name, settings.patience)
