"""Span documents in OpenSearch, read from a point in time, in slices, each paged with `search_after`."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, starmap
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Raw, Struct, field

from eval_pipeline.errors import IncompleteError, InputError, PipelineError
from eval_pipeline.retry import ATTEMPTS, Patience, TransientError
from eval_pipeline.settings import SettingError
from eval_pipeline.sources import Window
from eval_pipeline.sources.filters import TraceFilter
from eval_pipeline.sources.http import BusyError, Http, RefusedError, Signer, basic_auth
from eval_pipeline.sources.opensearch_fields import ASKED, SEARCHABLE_FILTERS, Fields, fields_of
from eval_pipeline.sources.settings import OpenSearchSettings
from eval_pipeline.sources.threads import interleaved
from eval_pipeline.traces import opensearch
from eval_pipeline.traces.limits import text_problem
from eval_pipeline.traces.lost import reject
from eval_pipeline.traces.span import Batch, Reject, Span

_KEEP_ALIVE = "5m"
_POINTS = 3  # how many points in time a window may lose
_FIRST_PAGE, _MAX_PAGE, _PAGE_BYTES = 200, 5000, 4 * 2**20
_MAX_TERMS = 10_000
T = TypeVar("T")
Query = dict[str, Any]


class _Shards(Struct):
    total: int = 0
    successful: int = 0
    failed: int = 0


class _Hit(Struct, gc=False):
    sort: Raw  # never decoded: a time in nanoseconds does not survive a float
    index: str = field(name="_index", default="")
    id: str = field(name="_id", default="")
    source: Raw = field(name="_source", default=Raw(b"{}"))


class _Hits(Struct):
    hits: list[_Hit]


class _Reply(Struct, kw_only=True):
    shards: _Shards = field(name="_shards", default_factory=_Shards)
    timed_out: bool = False


R = TypeVar("R", bound=_Reply)


class _Page(_Reply):
    hits: _Hits


class _Opened(_Reply):
    pit_id: str


class _Count(_Reply):
    count: int


class _LostPointError(IncompleteError):
    """The point in time has expired, or went with its node or a shard."""


class OpenSearch:
    def __init__(self, settings: OpenSearchSettings, folder: Path, patience: Patience) -> None:
        keys = "the AWS credentials and `region`" if settings.sigv4 else "`username` and `password`"
        self._http = Http("OpenSearch", settings, folder, _signer(settings), keys, patience)
        self._pattern = ",".join(name.strip() for each in settings.index for name in each.split(","))
        self._path = "/" + quote(self._pattern, safe=",*")
        self._slices = settings.slices or (1 if settings.sigv4 == "aoss" else 2)

    def read(self, window: Window, only: TraceFilter | None) -> Iterator[Batch]:
        for attempt in range(1, _POINTS + 1):
            try:
                yield from self._read(window, only)
                return
            except _LostPointError:
                # Slices are cut anew for a new point in time, so the window is begun again.
                if attempt == _POINTS:
                    raise

    def check(self) -> str:
        with self._point_in_time():
            indices = len(self._fields(()).with_times())
        found = f"{self._count():,} documents in {indices:,} {'index' if indices == 1 else 'indices'}"
        return f"{self._http.name}: {found}"

    def _read(self, window: Window, only: TraceFilter | None) -> Iterator[Batch]:
        start, end = window.start.isoformat(), window.end.isoformat()
        during = {"range": {"startTime": {"gte": start, "lt": end, "format": "strict_date_optional_time_nanos"}}}
        name = next((each for each in SEARCHABLE_FILTERS if only and each in only.filters), None)
        # Opened first, since it fails on a lost shard, which the list of fields would silently leave out.
        with self._point_in_time() as pit:
            fields = self._fields(fields_of(name) if name else ())
            if not (only and name and fields.finds_traces()):
                yield from self._pages(pit, fields, [during], True, _spans)
                return
            stating = [during, fields.stating(name, only.filters[name])]
            found = chain.from_iterable(self._pages(pit, fields, stating, ["traceId"], _trace_ids))
            traces = sorted(only.needed.union(found))
            for at in range(0, len(traces), _MAX_TERMS):
                some = [{"terms": {each: traces[at : at + _MAX_TERMS]}} for each in ("traceId", "traceId.keyword")]
                yield from self._pages(pit, fields, [during, {"bool": {"should": some}}], True, _spans)

    def _count(self) -> int:
        return self._ask(f"{self._path}/_count", _Count).count

    def _fields(self, more: Sequence[str]) -> Fields:
        query = {"fields": ",".join([*ASKED, *more]), "include_unmapped": "true"}
        with self._naming_the_index():
            fields = self._http.request("GET", f"{self._path}/_field_caps", Fields, query)
        if not fields.indices:
            raise self._no_index()
        wrong = fields.with_other_times()
        if not wrong and not fields.with_times() and self._count():
            wrong = set(fields.indices)
        if wrong:
            raise InputError(f"The index {min(wrong)} has no date field `startTime`, as spans have: check `index`.")
        return fields

    @contextmanager
    def _point_in_time(self) -> Iterator[str | None]:
        """None on a server that has none. Its indices are then searched as they are at each moment."""
        pit = None
        query = {"keep_alive": _KEEP_ALIVE, "allow_partial_pit_creation": "false"}
        with self._naming_the_index():
            try:
                pit = self._ask(f"{self._path}/_search/point_in_time", _Opened, query).pit_id
            except RefusedError as error:
                if error.status not in (400, 405):  # as before OpenSearch 2.4
                    raise
        try:
            yield pit
        finally:
            with suppress(PipelineError, TransientError):  # it expires anyway
                if pit:
                    self._http.send("DELETE", "/_search/point_in_time", body={"pit_id": [pit]})

    def _pages(
        self,
        pit: str | None,
        fields: Fields,
        filters: list[Query],
        source: object,
        read: Callable[[list[_Hit], bytes], T],
    ) -> Iterator[T]:
        """What `read` makes of each page's hits and JSON. It runs in the slices' threads, while the caller stores."""
        body: Query = {
            "query": {"bool": {"filter": filters}},
            # Times alone would skip the spans that share one at the edge of a page.
            "sort": [
                {"startTime": {"numeric_type": "date_nanos", "unmapped_type": "date_nanos"}},
                *fields.tie_breakers(),
            ],
            "_source": source,
            "track_total_hits": False,
        }
        if pit:
            body["pit"] = {"id": pit, "keep_alive": _KEEP_ALIVE}
        n = self._slices if pit else 1
        slices = [body | {"slice": {"id": number, "max": n}} for number in range(n)] if n > 1 else [body]
        path = "/_search" if pit else f"{self._path}/_search"
        return interleaved([starmap(read, self._slice(path, each)) for each in slices])

    def _slice(self, path: str, body: Query) -> Iterator[tuple[list[_Hit], bytes]]:
        size, most = _FIRST_PAGE, _MAX_PAGE
        while True:
            try:
                hits, data, size = self._page(path, body, size)
            except RefusedError as error:
                if b"Result window is too large" in error.body and size > 1:
                    most = size = size // 2
                    continue
                if "pit" in body and (error.status == 404 or b"search_context_missing" in error.body):
                    raise _LostPointError(f"{self._http.name} keeps losing the point in time that is read.") from None
                raise
            yield hits, data
            if len(hits) < size:
                return
            body = body | {"search_after": hits[-1].sort.copy()}
            size = max(min(_PAGE_BYTES * len(hits) // len(data), most), 1)

    def _page(self, path: str, body: Query, size: int) -> tuple[list[_Hit], bytes, int]:
        """Its hits, its JSON and the size that was asked for, which a failure lowers: the page may be too large."""
        failures = 0

        def attempt() -> tuple[list[_Hit], bytes, int]:
            nonlocal size, failures
            try:
                data = self._http.send("POST", path, {"allow_partial_search_results": "false"}, body | {"size": size})
                return self._whole(data, _Page).hits.hits, data, size
            except TransientError as error:
                size, failures = max(size // 4, 1), failures + (not isinstance(error, BusyError))
                # A point in time does not come back with its node. The outage is waited out in opening the next.
                if "pit" in body and failures == ATTEMPTS:
                    raise _LostPointError(str(self._http.failure(error))) from None
                raise

        return self._http.retrying(attempt)

    def _ask(self, path: str, reply: type[R], query: Any = ()) -> R:
        return self._http.retrying(lambda: self._whole(self._http.send("POST", path, query), reply))

    def _whole(self, data: bytes, reply: type[R]) -> R:
        """OpenSearch can answer 200 with the results of only some shards."""
        result = self._http.decode(data, reply)
        if missing := max(result.shards.failed, result.shards.total - result.shards.successful):
            raise TransientError(f"could not search {missing} of {result.shards.total} shards")
        if result.timed_out:
            raise TransientError("timed out before it had searched every shard")
        return result

    @contextmanager
    def _naming_the_index(self) -> Iterator[None]:
        try:
            yield
        except RefusedError as error:
            if error.status != 404:
                raise
            if b"index_not_found" in error.body:
                raise self._no_index() from None
            raise InputError(f"{self._http.name} answered 404, and may not be OpenSearch: check `url`.") from None

    def _no_index(self) -> InputError:
        return InputError(f"{self._http.name} has no index that matches {self._pattern}: check `index`.")


def _trace_ids(hits: list[_Hit], page: bytes) -> list[str]:
    return [each for hit in hits if isinstance(each := msgspec.json.decode(hit.source).get("traceId"), str)]


def _spans(hits: list[_Hit], page: bytes) -> Batch:
    cleared = text_problem(page) is None  # quicker than checking each document
    found = []
    for hit in hits:
        location, problem = f"{hit.index}/{hit.id}", None if cleared else text_problem(bytes(hit.source))
        found.append(
            reject(location, problem, hit.source) if problem else opensearch.read_document(hit.source, location)
        )
    return [item for item in found if not _is_score(item)]


def _is_score(item: Span | Reject) -> bool:
    """OpenSearch's own SDK records a score as a span of the trace, which would pass for the agent's work."""
    return (
        isinstance(item, Span)
        and b'"evaluation"' in item.attributes
        and msgspec.json.decode(item.attributes).get("gen_ai.operation.name") == "evaluation"
    )


def _signer(settings: OpenSearchSettings) -> Signer | None:
    if settings.sigv4 and (settings.username or settings.password):
        raise SettingError("give either 'sigv4', or 'username' and 'password'.", "sigv4")
    if settings.sigv4:
        return _aws_signer(settings.sigv4, settings)
    if (settings.username is None) != (settings.password is None):
        raise SettingError("'username' and 'password' go together.")
    return basic_auth(settings.username, settings.password) if settings.username and settings.password else None


def _aws_signer(service: str, settings: OpenSearchSettings) -> Signer:
    from eval_pipeline import sigv4

    named = re.search(r"\.([a-z]+(?:-[a-z]+)+-\d+)\.(?:es|aoss|aos)\.", settings.url)
    signer = sigv4.Signer(service, settings.region or (named[1] if named else None), "OpenSearch")
    if not signer.region:
        raise SettingError("'sigv4' needs a Region. Set `region` or AWS_REGION.", "sigv4")
    return lambda method, url, body: signer.headers(
        method, url, body or b"", {"X-Amz-Content-SHA256": hashlib.sha256(body or b"").hexdigest()}
    )
