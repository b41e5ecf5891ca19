"""Sends scores to Langfuse."""

import uuid
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from eval_pipeline.retry import TransientError
from eval_pipeline.sources.http import Http, RefusedError
from eval_pipeline.sources.langfuse_api import GONE

Score = dict[str, Any]  # as `POST /scores` takes it
_BATCH_BYTES, _BATCH_SCORES = 900_000, 500


class _Problem(Struct):
    id: str = ""
    message: str | None = None
    status: int | None = None


class _Accepted(Struct):
    errors: list[_Problem] = []


def batches(scores: Sequence[Score]) -> Iterator[list[Score]]:
    batch: list[Score] = []
    size = 0
    for score in scores:
        size += (own := len(msgspec.json.encode(score)) + 150)  # with its envelope
        if batch and (size > _BATCH_BYTES or len(batch) == _BATCH_SCORES):
            yield batch
            batch, size = [], own
        batch.append(score)
    if batch:
        yield batch


def send(http: Http, scores: Sequence[Score]) -> dict[str, str]:
    """Returns the cause for each id that was not taken. Sending a score of the same id, name and date replaces it."""
    # Every version takes a batch of events, under its highest rate limit. An event's own id only marks a retry.
    by_event = {str(uuid.uuid4()): score for score in scores}
    events = [
        {
            "id": key,
            "type": "score-create",
            "timestamp": score["timestamp"],
            "body": {name: value for name, value in score.items() if name != "timestamp"},
        }
        for key, score in by_event.items()
    ]
    try:
        reply = http.request("POST", "/ingestion", _Accepted, body={"batch": events})
    except RefusedError as error:
        if error.status not in GONE:
            raise
        reply = http.request("POST", "/scores", _Accepted, body=scores)
    return {
        score["id"]: " ".join(str(problem.message or problem.status).split())[:300].rstrip(".")
        for problem in reply.errors
        for score in ([by_event[problem.id]] if problem.id in by_event else scores)  # `/scores` does not say which
    }


def delete(http: Http, score_id: str) -> None:
    """One attempt: deletions are limited by the day, so waiting does not help."""
    try:
        http.send("DELETE", f"/scores/{score_id}")
    except TransientError as error:
        raise http.failure(error) from None
    except RefusedError as error:
        if error.status != 404:
            raise
