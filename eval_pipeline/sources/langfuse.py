"""Langfuse's observations, from `/v2/observations`, or from the legacy endpoints of a server that lacks it."""

import logging
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import quote

from msgspec import Struct

from eval_pipeline.errors import IncompleteError, InputError
from eval_pipeline.retry import Patience, TransientError
from eval_pipeline.sources import Window, langfuse_legacy
from eval_pipeline.sources.filters import TraceFilter
from eval_pipeline.sources.http import RefusedError
from eval_pipeline.sources.langfuse_api import GONE, Page, connect, cursor_pages, iso, read_observations
from eval_pipeline.sources.settings import LangfuseSettings
from eval_pipeline.sources.threads import interleaved
from eval_pipeline.traces.span import Batch

log = logging.getLogger(__name__)

_FIELDS = "core,basic,time,io,metadata,model,usage,trace_context"
_MAX_LIMIT = 1000
_SAFE_REPLY_BYTES = 4_500_000  # Langfuse Cloud caps a reply at 5 MB
_CUT_AT = 200  # the characters of a metadata value that are sent, unless its key is asked for
_MAX_KEYS_LENGTH = 4000  # they travel in the address
_NARROWEST = timedelta(minutes=1)


class _Described(Struct):
    metadata: Any = None


class _Metadata(Struct):
    data: list[_Described]


class Langfuse:
    def __init__(self, settings: LangfuseSettings, folder: Path, patience: Patience) -> None:
        self.http = connect(settings, folder, patience)
        self._legacy = False
        self._limit = _MAX_LIMIT
        self._long_keys: set[str] = set()

    def read(self, window: Window, only: TraceFilter | None) -> Iterator[Batch]:
        """Langfuse's own filters test each observation alone, and would tear traces, so none is sent."""
        if not self._legacy:
            try:
                yield from self._read(window)
                return
            except RefusedError as error:
                if error.status not in GONE:
                    raise
        try:
            yield from langfuse_legacy.read(self.http, window)
        except RefusedError as error:
            if error.status not in GONE:
                raise
            raise InputError(f"{self.http.name} has no API for observations: check `url`.") from None
        self._legacy = True

    def check(self) -> str:
        now = datetime.now(UTC)
        query = {"fromStartTime": iso(now - timedelta(days=7)), "toStartTime": iso(now), "limit": 1}
        for path, api in (("/v2/observations", "v2"), ("/observations", "legacy")):
            try:
                page = self.http.request("GET", path, Page, query)
            except RefusedError as error:
                if error.status not in GONE:
                    raise
            else:
                found = "observations" if page.data or page.meta.cursor else "no observations"
                return f"{self.http.name} ({api} API) has {found} of the last 7 days"
        raise InputError(f"{self.http.name} has no API for observations: check `url`.")

    def _read(self, window: Window) -> Iterator[Batch]:
        query = {"fromStartTime": iso(window.start), "toStartTime": iso(window.end), "fields": _FIELDS}
        try:
            # The next page is on its way while this one is stored.
            yield from map(read_observations, interleaved([cursor_pages(self.http, query, self._whole_page)]))
            return
        except RefusedError as error:
            if error.status != 422:  # the query was too heavy for its database
                raise
            if window.end - window.start <= _NARROWEST:
                raise IncompleteError(str(error)) from None
        middle = (window.start + (window.end - window.start) / 2).replace(microsecond=0)
        yield from self._read(Window(middle, window.end))
        yield from self._read(Window(window.start, middle))

    def _whole_page(self, query: dict[str, str]) -> Page:
        """Asks again when a metadata value looks cut. Each key costs that once, and none has to be known before."""
        afresh = False
        while True:
            page, data = self.http.retrying(lambda: self._attempt(query))
            cut = {
                key
                for each in self.http.decode(data, _Metadata).data
                if isinstance(each.metadata, dict)
                for key, value in each.metadata.items()
                if type(value) is str and len(value) == _CUT_AT and key not in self._long_keys
            }
            if not cut:
                self._fit_limit(page, data)
                return page
            if len(quote(",".join(self._long_keys | cut))) <= _MAX_KEYS_LENGTH:
                self._long_keys |= cut
            elif not afresh or len(page.data) > 1:  # room is made by forgetting other pages' keys, then by fewer rows
                self._limit = max(len(page.data) // 4, 1) if afresh else self._limit
                self._long_keys, afresh = set(), True
            else:
                log.warning("%s may have cut metadata values to 200 characters, such as %s.", self.http.name, min(cut))
                return page

    def _attempt(self, query: dict[str, str]) -> tuple[Page, bytes]:
        """A failure may be a reply that was too large, so the next attempt asks for less."""
        expand = {"expandMetadata": ",".join(sorted(self._long_keys))} if self._long_keys else {}
        while True:
            asked = query | expand | {"limit": self._limit}
            try:
                data = self.http.send("GET", "/v2/observations", asked, accept_encoding="gzip")
                return self.http.decode(data, Page), data
            except RefusedError as error:
                if error.status != 413:
                    raise
                if self._limit == 1:
                    raise IncompleteError(f"{self.http.name} has an observation that is too large to send.") from None
                self._limit = max(self._limit // 4, 1)
            except TransientError as error:
                if error.retry_after is None:
                    self._limit = max(self._limit // 4, 1)
                raise

    def _fit_limit(self, page: Page, data: bytes) -> None:
        fitting = _SAFE_REPLY_BYTES * len(page.data) // len(data) if page.data else _MAX_LIMIT
        self._limit = min(max(fitting, self._limit), _MAX_LIMIT)
