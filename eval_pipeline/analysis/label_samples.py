"""Draws what people should label, so that their labels can correct a judge's pass rate."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import date
from typing import NamedTuple

import msgspec
import pyarrow as pa

from eval_pipeline.analysis.judged import DEPTH, Subject, verdicts
from eval_pipeline.analysis.label_import import configured_evaluators
from eval_pipeline.config import Config
from eval_pipeline.errors import InputError, suggest
from eval_pipeline.evaluators.prompts import question_to_label
from eval_pipeline.lake import Lake
from eval_pipeline.lake.label_tables import LABEL_SAMPLES
from eval_pipeline.lake.parquet import Snapshot, replace, schema
from eval_pipeline.lake.query import Row
from eval_pipeline.lake.transcripts import Transcripts
from eval_pipeline.times import Day, day_bounds, today
from eval_pipeline.traces.session import Session

MAX_SAMPLE = 10_000
# Labels count down to the last position by which this share is done, so that picking rows out cannot bias much.
_DONE = 0.8
_MAX_CELL = 30_000  # a spreadsheet's cell holds 32,767 characters
_MAX_RESULT = 2_000

_SCOPE = f"""
select min(day) as first, max(day) as last, max({DEPTH}) as depth from scores
where evaluator = $evaluator and run is null and status = 'scored'
"""


class Sample(NamedTuple):
    first_day: date
    last_day: date
    subjects: set[Subject]  # those whose labels count


def sample_sheet(config: Config, evaluator: str, n: int, first: Day, last: Day) -> list[Row]:
    """A sample as rows to fill in. They do not show the verdict, which would sway whoever labels them."""
    lake, judge = config.open_lake(), configured_evaluators(config).get(evaluator)
    wanted = draw_sample(lake, evaluator, n, first, last)
    ids = {row["session_id"] for row in wanted}
    found = (each for day in {row["day"] for row in wanted} for each in Transcripts(lake.store, day).read(ids))
    sessions = {session.session_id: session for session in found}
    for row in wanted:
        del row["day"]
        about = sessions[row["session_id"]], row["turn"], row["seq"]
        row |= {"evaluator": evaluator, "label": None, "comment": None}
        row |= {"question": judge and question_to_label(judge, *about), "transcript": _transcript(*about)}
    return wanted


def draw_sample(lake: Lake, evaluator: str, n: int, first: Day = None, last: Day = None) -> list[Row]:
    """The next `n` unlabelled production verdicts in a fixed random order.

    The order knows nothing of the verdicts, so the labels serve later versions of the judge too.
    """
    if not 1 <= n <= MAX_SAMPLE:
        raise InputError(f"A sample has from 1 to {MAX_SAMPLE:,} rows.")
    (scope,) = lake.rows(_SCOPE, {"evaluator": evaluator}, bounds := day_bounds(first, last))
    if scope["depth"] is None:
        known = [row["evaluator"] for row in lake.rows("select distinct evaluator from scores where run is null")]
        hint = "" if evaluator in known else f" {suggest(evaluator, known)}"
        raise InputError(
            f"'{evaluator}' has scored no production session{' on these days' * bool(first or last)}.{hint}"
        )
    query = "select session_id, turn, seq from labels where name = ? and kind = 'annotation' and passed is not null"
    labelled = {tuple(row.values()) for row in lake.rows(query, [evaluator])}
    ordered = lake.rows(
        f"select session_id, turn, seq, day from ({verdicts(scope['depth'])}) where run is null "
        f"order by md5(concat_ws('/', turn, seq, session_id)) limit {n + len(labelled):d}",
        {"evaluator": evaluator},
        bounds,
    )
    days = {row["session_id"]: row.pop("day") for row in ordered}
    drawn: list[Row] = []
    wanted: list[Row] = []
    for row in ordered:
        if len(wanted) < n:
            drawn.append(row)
            wanted += [] if tuple(row.values()) in labelled else [row]
    _record(lake, {"evaluator": evaluator, "first_day": scope["first"], "last_day": scope["last"]}, drawn)
    return [row | {"day": days[row["session_id"]]} for row in wanted]


def _record(lake: Lake, sample: Row, drawn: list[Row]) -> None:
    path = LABEL_SAMPLES.path(today())
    with lake.store.lock(["label-samples"]):
        before = Snapshot.of(lake.store, LABEL_SAMPLES, path).read().to_pylist()
        same = [row for row in before if sample.items() <= row.items()]
        if len(drawn) >= len(same):  # a smaller draw is the start of the larger one
            rows = [row for row in before if not sample.items() <= row.items()]
            rows += [sample | row | {"position": position} for position, row in enumerate(drawn)]
            replace(lake.store, LABEL_SAMPLES, path, [pa.Table.from_pylist(rows, schema(LABEL_SAMPLES))])


def read_samples(lake: Lake, evaluator: str, labelled: Collection[Subject]) -> list[Sample] | None:
    """The samples that have been labelled, as far as each has. None if none was ever drawn."""
    drawn = defaultdict(list)
    for row in lake.rows("from label_samples where evaluator = ? order by position", [evaluator]):
        drawn[row["first_day"], row["last_day"], row["day"]].append((row["session_id"], row["turn"], row["seq"]))
    samples = []
    for (first, last, _), subjects in drawn.items():
        n_done = end = 0
        for count, subject in enumerate(subjects, 1):
            n_done += subject in labelled
            end = count if n_done >= _DONE * count else end
        if done := {subject for subject in subjects[:end] if subject in labelled}:
            samples.append(Sample(first, last, done))
    return samples if drawn else None


def _transcript(session: Session, turn: int | None, seq: int | None) -> str:
    """The conversation up to what is to be labelled, which comes last."""
    text = "\n".join(_lines(session, turn, seq))
    return text if len(text) <= _MAX_CELL else f"(the start is left out)\n{text[-_MAX_CELL:]}"


def _lines(session: Session, last_turn: int | None, last_seq: int | None) -> Iterator[str]:
    for turn in session.turns[: None if last_turn is None else last_turn + 1]:
        yield f"User: {turn.input or ''}"
        for call in turn.tool_calls:
            yield f"Tool call: {call.name} {msgspec.json.encode(call.arguments).decode()}"
            if call.seq == last_seq:
                return
            kind, result = ("error", call.error) if call.error else ("result", call.result or "")
            yield f"Tool {kind}: {result[:_MAX_RESULT]}{'…' * (len(result) > _MAX_RESULT)}"
        yield f"Agent: {turn.output or turn.error or ''}"
