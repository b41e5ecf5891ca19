"""What the readers and the writer of Langfuse share."""

import logging
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from eval_pipeline.errors import IncompleteError
from eval_pipeline.retry import Patience
from eval_pipeline.sources.http import Http, basic_auth
from eval_pipeline.sources.settings import LangfuseSettings
from eval_pipeline.traces import langfuse
from eval_pipeline.traces.limits import text_problem
from eval_pipeline.traces.lost import reject
from eval_pipeline.traces.span import Batch, Reject, Span

log = logging.getLogger(__name__)

GONE = (404, 410)  # what a server answers for an endpoint of another version
SCORE_ID_PREFIX = "eval-pipeline-"  # marks the scores that were written from here
_LEGACY_LIMITS = (100, 97, 89)  # of each reading of a list, so that its pages never end at the same rows twice


class Meta(Struct, rename="camel"):
    cursor: str | None = None
    total_items: int = 0
    total_pages: int = 0


class Page(Struct):
    data: list[Raw]
    meta: Meta


class Ids(Struct, rename="camel", frozen=True):
    id: Any = None
    trace_id: Any = None


def connect(settings: LangfuseSettings, folder: Path, patience: Patience) -> Http:
    # Users paste the address of the API, or of their project's page, as often as that of the server.
    server = settings.url.partition("/api/public")[0].partition("/project/")[0].rstrip("/")
    sign = basic_auth(settings.public_key.strip(), settings.secret_key.strip())
    keys = "`public_key` and `secret_key`, which belong to one region"
    http = Http("Langfuse", settings.model_copy(update={"url": server}), folder, sign, keys, patience)
    http.url += "/api/public"
    return http


def iso(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def ids_of(record: Raw) -> tuple[str, str]:
    """A record's trace id and its own id, as far as it has them."""
    try:
        ids = msgspec.json.decode(record, type=Ids)
    except (ValueError, RecursionError):
        ids = Ids()
    return str(ids.trace_id or ""), str(ids.id or "")


def read_observations(records: Sequence[Raw], read: Callable[[Any, str], Batch | None] = langfuse.read) -> Batch:
    """A bad observation becomes a reject, and never fails its day."""
    found: list[Span | Reject] = []
    cleared = text_problem(b",".join(records)) is None  # quicker than checking each
    for record in records:
        trace_id, span_id = ids_of(record)
        location, spans, problem = f"{trace_id}/{span_id}", None, None if cleared else text_problem(bytes(record))
        try:
            spans = None if problem else read(msgspec.json.decode(record, type=dict), location)
        except (ValueError, RecursionError) as error:
            problem = f"the observation is malformed: {error}"
        found += spans or [
            reject(location, problem or "the observation lacks an id, a type or a time", record, trace_id, span_id)
        ]
    return found


def cursor_pages(http: Http, query: dict[str, Any], get: Callable[[dict[str, Any]], Page]) -> Iterator[list[Raw]]:
    cursors: set[str] = set()
    while True:
        page = get(query)
        yield page.data
        if not (cursor := page.meta.cursor):  # a short or empty page is not the end
            return
        if cursor in cursors:
            raise IncompleteError(f"{http.name} keeps sending the same page.")
        cursors.add(cursor)
        query = query | {"cursor": cursor}


def numbered_pages(http: Http, path: str, query: dict[str, str]) -> Iterator[list[Raw]]:
    """Every record of a legacy list, once. Its pages shift when rows come or go, and then it is read again."""
    seen: set[tuple[str, str]] = set()
    earlier = None
    for limit in _LEGACY_LIMITS:
        totals, sent = [], set[tuple[str, str]]()
        number = last = 1
        while number <= last:
            page = http.request("GET", path, Page, query | {"limit": limit, "page": number})
            records = {ids_of(record): record for record in page.data}
            yield [record for ids, record in records.items() if ids not in seen]
            seen.update(records)
            sent.update(records)
            totals.append(page.meta.total_items)
            number, last = number + 1, page.meta.total_pages
        # Rows that arrive only push others to later pages, so they make repeats and no gaps.
        if totals == sorted(totals) and len(seen) >= totals[0]:
            return
        # The total can count a row's unmerged copies. Rows lost to paging would differ between two readings.
        if sent and (sent, set(totals)) == earlier and len(set(totals)) == 1:
            log.warning("%s counts %d rows of %s, but has %d different ones.", http.name, totals[0], path, len(sent))
            return
        earlier = sent, set(totals)
    raise IncompleteError(f"{http.name} sent fewer rows of {path} than it says that it has.")
