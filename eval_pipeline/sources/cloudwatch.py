"""Spans in CloudWatch Logs, where AgentCore and the AWS Distro for OpenTelemetry put them.

An agent's own group holds its spans (the unified layout), or only their content, with the spans in a group that all
services share (the split layout). One history can hold both, so both are read. The mapper joins content to spans.
"""

import re
from collections.abc import Iterator
from datetime import timedelta
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

import msgspec

from eval_pipeline.aws import patiently, region_of
from eval_pipeline.errors import IncompleteError, InputError
from eval_pipeline.retry import Patience, TransientError
from eval_pipeline.secret_stores import AwsClients
from eval_pipeline.sources import Window
from eval_pipeline.sources.filters import TraceFilter
from eval_pipeline.sources.settings import CloudWatchSettings
from eval_pipeline.sources.threads import interleaved
from eval_pipeline.traces.cloudwatch import read_message
from eval_pipeline.traces.limits import text_problem
from eval_pipeline.traces.lost import reject
from eval_pipeline.traces.span import Batch, Reject, Span

# Content this far outside the window still shows that a trace in the shared group is the agent's.
_MARGIN = timedelta(minutes=15)
_RECORD = re.compile(rb'\{\s*"resource"\s*:')
Events = list[dict[str, Any]]


class _MissingGroupError(InputError):
    pass


class CloudWatch:
    def __init__(self, settings: CloudWatchSettings, clients: AwsClients, patience: Patience) -> None:
        self._settings, self._patience = settings, patience
        self._client = clients("logs", settings.region or region_of(settings.log_group[0]))
        self._names = {group.removesuffix(":*").rpartition(":")[2] for group in settings.log_group}  # also of an ARN

    def read(self, window: Window, only: TraceFilter | None) -> Iterator[Batch]:
        """The window is of the log events' own times, so each is read once, even if its span began days before."""
        traces: set[str] = set()
        inside, shared = window.nanoseconds, self._shared
        for group in self._settings.log_group:
            for events in self._pages(group, window.widened(_MARGIN) if shared else window):
                found = list(_read(group, events))
                traces.update(item.trace_id for _, item in found if isinstance(item, Span))
                yield [item for time, item in found if time in inside]
        if shared:
            for events in self._pages(shared, window):
                yield [item for _, item in _read(shared, events) if self._is_own(item, traces)]

    def check(self) -> str:
        for group in self._settings.log_group:
            self._page(group, limit=1)
        groups = filter(None, [*self._settings.log_group, self._shared])
        return f"CloudWatch Logs in {self._client.meta.region_name}: {', '.join(groups)}"

    @cached_property
    def _shared(self) -> str | None:
        """The shared group, if it is to be read. The default one need not exist."""
        group = self._settings.spans_group
        if group is None or group in self._settings.log_group:
            return None
        try:
            self._page(group, limit=1)
        except _MissingGroupError:
            if "spans_group" in self._settings.model_fields_set:
                raise
            return None
        return group

    def _is_own(self, item: Span | Reject, traces: set[str]) -> bool:
        if isinstance(item, Reject):
            return not traces.isdisjoint(item.trace_ids)
        return item.trace_id in traces or not self._names.isdisjoint(_groups_named_in(item.resource))

    def _pages(self, group: str, window: Window) -> Iterator[Events]:
        """A page holds only a megabyte, so a window with more is begun again, in several parts at once."""
        bounds = window.nanoseconds
        start, stop = -(-bounds.start // 10**6), -(-bounds.stop // 10**6)
        first = self._page(group, startTime=start, endTime=stop - 1)
        if not first.get("nextToken"):
            yield first["events"]
            return
        n = self._settings.slices
        edges = sorted({start + (stop - start) * number // n for number in range(n + 1)})
        yield from interleaved([self._part(group, *each) for each in pairwise(edges)])

    def _part(self, group: str, start: int, stop: int) -> Iterator[Events]:
        query: dict[str, Any] = {"startTime": start, "endTime": stop - 1}  # milliseconds, and both are included
        while True:
            page = self._page(group, **query)
            yield page["events"]
            if not (token := page.get("nextToken")):  # an empty page is not the end
                return
            if token == query.get("nextToken"):
                raise IncompleteError(f"CloudWatch keeps sending the same page of the log group {group}.")
            query["nextToken"] = token

    def _page(self, group: str, **query: Any) -> Any:
        query["logGroupIdentifier" if group.startswith("arn:") else "logGroupName"] = group.removesuffix(":*")

        def ask() -> Any:
            try:
                page = self._client.filter_log_events(**query, **({"unmask": True} if self._settings.unmask else {}))
            except self._client.exceptions.ResourceNotFoundException:
                region = self._client.meta.region_name
                raise _MissingGroupError(
                    f"There is no log group {group} in {region}: check its name and `region`."
                ) from None
            if "events" not in page:  # botocore takes JSON that is cut off for an empty reply
                raise TransientError(f"CloudWatch sent a reply that is cut off, for the log group {group}.")
            return page

        return patiently(f"the log group {group}", ask, self._patience)


@lru_cache(maxsize=256)
def _groups_named_in(resource: bytes) -> list[str]:
    return re.findall(r"[\w./#-]+", str(msgspec.json.decode(resource).get("aws.log.group.names", "")))


def _read(group: str, events: Events) -> Iterator[tuple[int, Span | Reject]]:
    """What a page holds, each with the time of its event in nanoseconds."""
    messages = [event["message"].encode(errors="replace") for event in events]
    cleared = text_problem(b",".join(messages)) is None  # quicker than checking each
    for event, data in zip(events, messages, strict=True):
        if b'"spanId"' in data:
            problem = None if cleared else text_problem(data)
        elif _RECORD.match(data) and not data.rstrip().endswith(b"}"):  # as at the size limit of an event
            problem = "the record is cut off before its ids"
        else:
            continue
        location = f"{group}/{event.get('logStreamName')}/{event.get('eventId')}"
        for item in [reject(location, problem, data)] if problem else read_message(data, location):
            yield event["timestamp"] * 10**6, item
