"""People's scores in Langfuse, as labels: end users' feedback, and reviewers' annotations."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime
from itertools import chain
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from eval_pipeline.config import Config
from eval_pipeline.errors import IncompleteError, InputError, suggest
from eval_pipeline.lake.labels import Label
from eval_pipeline.sources import Window
from eval_pipeline.sources.http import Http, RefusedError
from eval_pipeline.sources.langfuse import Langfuse
from eval_pipeline.sources.langfuse_api import GONE, SCORE_ID_PREFIX, Page, cursor_pages, iso, numbered_pages
from eval_pipeline.sources.remote import Remote
from eval_pipeline.sources.settings import LangfuseSettings
from eval_pipeline.times import to_datetime, to_ns

Kind = Literal["feedback", "annotation"]
_ORIGINS = {"feedback": "API", "annotation": "ANNOTATION"}  # never EVAL, which is Langfuse's own judges


class _Subject(Struct, rename="camel"):
    kind: str
    id: str
    trace_id: str | None = None


class _Score(Struct, rename="camel"):
    id: str
    name: str
    source: str
    timestamp: datetime
    data_type: str = "NUMERIC"
    value: bool | float | str | None = None
    comment: str | None = None
    author_user_id: str | None = None
    subject: _Subject | None = None
    # The legacy list has these in place of a subject, and of a value that is text.
    trace_id: str | None = None
    observation_id: str | None = None
    session_id: str | None = None
    string_value: str | None = None


def read_annotations(config: Config, source: str, first: date | None, last: date | None) -> Iterator[Label]:
    """What reviewers scored from one day to another, both included."""
    known = [name for name, settings in config.sources.items() if isinstance(settings, LangfuseSettings)]
    if source not in known:
        raise InputError(f"'{source}' is not a Langfuse source. {suggest(source, known)}")
    return read_labels(Remote(config, source), "annotation", first, last)


def read_labels(
    source: Remote, kind: Kind, first: date | None, last: date | None, names: Sequence[str] = ()
) -> Iterator[Label]:
    """The scores that were given on these days, with any of the `names`, or with any name."""
    query = {"source": _ORIGINS[kind]}
    query |= {"fromTimestamp": iso(Window.of(first).start)} if first else {}
    query |= {"toTimestamp": iso(Window.of(last).end)} if last else {}
    with source.discreetly():
        assert isinstance(source.backend, Langfuse)
        http = source.backend.http
        # Asked for name by name, so that the scores of machines are not paged through. A comma would split one.
        by_name = names and not any("," in name for name in names)
        for each in [query | {"name": name} for name in names] if by_name else [query]:
            for record in chain.from_iterable(_pages(http, each)):
                try:
                    score = msgspec.json.decode(record, type=_Score)
                except ValueError as error:
                    raise IncompleteError(f"{http.name} sent a score that cannot be read: {error}.") from None
                wanted = score.source == _ORIGINS[kind] and (not names or score.name in names)
                if wanted and not score.id.startswith(SCORE_ID_PREFIX) and (label := _label(score, kind)):
                    yield label


def _pages(http: Http, query: dict[str, str]) -> Iterator[list[Raw]]:
    fields: dict[str, Any] = {"fields": "details,subject,annotation", "limit": 100}
    try:
        yield from cursor_pages(http, query | fields, lambda each: http.request("GET", "/v3/scores", Page, each))
    except RefusedError as error:
        if error.status not in GONE:
            raise
        yield from numbered_pages(http, "/v2/scores", query)


def _label(score: _Score, kind: Kind) -> Label | None:
    """None for a score of a dataset run, and for a correction, which is a better answer and not a judgment."""
    ids = {"trace": score.trace_id, "observation": score.observation_id, "session": score.session_id}
    if score.subject:
        ids |= {"trace": score.subject.trace_id} | {score.subject.kind: score.subject.id}
    value = score.string_value if score.string_value and score.data_type != "BOOLEAN" else score.value
    if value is None or score.data_type == "CORRECTION" or not (ids["trace"] or ids["session"]):
        return None
    return Label(
        id=score.id,
        kind=kind,
        name=score.name,
        value=value,
        session_id=ids["session"],
        trace_id=ids["trace"],
        span_id=ids["observation"],
        annotator=score.author_user_id,
        comment=score.comment,
        time=to_datetime(to_ns(score.timestamp)),
    )
