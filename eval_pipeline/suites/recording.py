"""Collects the OpenTelemetry spans that start within one turn of one trial.

The user's tracer makes and exports its spans as ever. Where there is none, or it drops a span, an SDK provider of our
own steps in. The turn travels in OpenTelemetry's context, so it follows the work into tasks and threads, and trials
never see each other's spans.

A span processor would not do: the global provider can be set only once, so it must be left to the user, and many
instrumentations are given a provider that is not the global one. So public methods are wrapped while trials run.
"""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, wraps
from typing import TYPE_CHECKING, Any

from opentelemetry import context, trace
from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from eval_pipeline.traces.session import RUN
from eval_pipeline.traces.span import Span
from eval_pipeline.values import storable, to_json

if TYPE_CHECKING:
    from eval_pipeline.suites.trial import Trial

_KEY = context.create_key("eval_pipeline.recording")
_SAMPLED = trace.TraceFlags(trace.TraceFlags.SAMPLED)
_lock, _undo, _n_runs = threading.Lock(), ExitStack(), 0


class Recording:
    """One trace. What starts inside `with recording:` hangs below its root, whose span the trial writes itself."""

    def __init__(self, trial: "Trial") -> None:
        ids = os.urandom(24).hex()  # not `random`, which a target may seed
        self.trial, self.trace_id, self.span_id = trial, ids[:32], ids[32:]
        self.started: list[Any] = []

    @property
    def traceparent(self) -> str:
        return f"00-{self.trace_id}-{self.span_id}-01"

    def __enter__(self) -> None:
        root = trace.NonRecordingSpan(trace.SpanContext(int(self.trace_id, 16), int(self.span_id, 16), False, _SAMPLED))
        self._token = context.attach(trace.set_span_in_context(root, context.Context({_KEY: self})))

    def __exit__(self, *_: object) -> None:
        context.detach(self._token)

    def spans(self, session_id: str, unended: str | None) -> list[Span]:
        """The spans so far. Those still open end now with the error `unended`, or with none are left out."""
        spans = [_stored(each, {"session.id": session_id}) for each in self.started[:]]
        for span in spans:
            if span.end_time is None and unended:
                span.end_time, span.status, span.status_message = time.time_ns(), "error", unended
            if span.status_message:
                span.status_message = storable(span.status_message)
        return [span for span in spans if span.end_time]


def current() -> Recording | None:
    found: Any = context.get_value(_KEY)
    return found  # type: ignore[no-any-return]


@contextmanager
def unrecorded() -> Iterator[None]:
    """For work inside a turn that is not the agent's, such as a simulated tool's model: no spans, and no hooks."""
    token = context.attach(context.Context())
    try:
        yield
    finally:
        context.detach(token)


@contextmanager
def listening() -> Iterator[None]:
    """Makes every kind of tracer report to the current recording. The last run to end puts them back."""
    global _n_runs
    from opentelemetry.instrumentation.threading import ThreadingInstrumentor

    with _lock:
        if not (threads := ThreadingInstrumentor()).is_instrumented_by_opentelemetry:
            threads.instrument()  # and stays, since Strands and others count on the same one
        if not _n_runs:
            # Strands has a no-op tracer of its own, for where tracing is switched off, as it often is in CI.
            kinds: list[type] = [sdk.Tracer, trace.NoOpTracer, *trace.NoOpTracer.__subclasses__()]
            for kind in kinds:
                _wrap(kind, "start_span", _recorded)
            for name in ("start_span", "start_as_current_span"):
                _wrap(trace.ProxyTracer, name, _without_provider)
            warnings = logging.getLogger("opentelemetry.instrumentation.instrumentor")
            warnings.addFilter(_is_news)
            _undo.callback(warnings.removeFilter, _is_news)
        _n_runs += 1
    try:
        yield
    finally:
        with _lock:
            _n_runs -= 1
            if not _n_runs:
                _undo.close()


def _is_news(record: logging.LogRecord) -> bool:
    """Strands instruments threads too, when its first agent is made."""
    return "already instrumented" not in record.getMessage()


def _wrap(kind: type, name: str, wrapper: Callable[[Any], Any]) -> None:
    if original := vars(kind).get(name):
        setattr(kind, name, wraps(original)(wrapper(original)))
        _undo.callback(setattr, kind, name, original)


def _recorded(start: Callable[..., Any]) -> Callable[..., Any]:
    def start_span(self: Any, *args: Any, **kwargs: Any) -> Any:
        span = start(self, *args, **kwargs)
        if (recording := current()) is None:
            return span
        if not span.is_recording():
            return _stand_in(self).start_span(*args, **kwargs)
        if span.resource is not _own_provider().resource:
            span.set_attribute(RUN, recording.trial.run)  # so that the user's backend never passes it off as production
        recording.started.append(span)
        return span

    return start_span


def _without_provider(method: Callable[..., Any]) -> Callable[..., Any]:
    """A proxy would pass the call to a no-op tracer, which does not know the scope that dialects go by."""

    def either(self: Any, *args: Any, **kwargs: Any) -> Any:
        if current() and isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            return getattr(_stand_in(self), method.__name__)(*args, **kwargs)
        return method(self, *args, **kwargs)

    return either


def _stand_in(tracer: Any) -> trace.Tracer:
    """No public name tells a tracer's scope. If these go, dialects still know a span by its attributes."""
    scope = getattr(getattr(tracer, "_instrumentation_scope", None), "name", None)
    return _own_tracer(scope or getattr(tracer, "_instrumenting_module_name", type(tracer).__module__))


@cache
def _own_provider() -> sdk.TracerProvider:
    """Keeps everything, whatever the OTEL_ variables say: they are meant for production."""
    none = sdk.SpanLimits.UNSET
    limits = sdk.SpanLimits(none, none, none, none, none, none, none, none)
    provider = sdk.TracerProvider(ALWAYS_ON, Resource({}), shutdown_on_exit=False, span_limits=limits)
    provider._disabled = False  # by OTEL_SDK_DISABLED, which no argument overrides
    return provider


@cache
def _own_tracer(scope: str) -> trace.Tracer:
    return _own_provider().get_tracer(scope)


def _stored(span: Any, added: dict[str, Any]) -> Span:
    ids, parent = span.context, span.parent
    events = [
        {"timeUnixNano": str(event.timestamp), "name": event.name, "attributes": (event.attributes or {}).copy()}
        for event in span.events
    ]
    return Span(
        f"{ids.trace_id:032x}",
        f"{ids.span_id:016x}",
        f"{parent.span_id:016x}" if parent else None,
        span.name,
        span.start_time,
        span.end_time,
        span.status.status_code.name.lower(),
        span.status.description,
        span.instrumentation_scope.name,
        to_json(span.resource.attributes.copy()),
        to_json(span.attributes.copy() | added),
        to_json(events),
    )
