"""Placing a day's sessions looks at little of history, and is still right about all of it."""

import random
from collections import defaultdict
from datetime import date, timedelta

import pytest

import eval_pipeline
from eval_pipeline.lake.store import Store
from eval_pipeline.stages import receipts
from eval_pipeline.stages.erase import Eraser
from eval_pipeline.stages.placement import place
from eval_pipeline.stages.staging import store_spans
from eval_pipeline.stages.trace_index import TraceIndex
from eval_pipeline.times import NS_PER_DAY, to_datetime
from eval_pipeline.traces.span import Span
from support.spans import turn

FIRST, HOUR = 20_000, NS_PER_DAY // 24


def day(number):
    return date(1970, 1, 1) + timedelta(days=FIRST + number)


def span(trace, key, days, hours=0, id="1"):
    start = FIRST * NS_PER_DAY + int(days * 24) * HOUR
    attributes = b'{"session.id":"%s"}' % key.encode() if key else b"{}"
    return Span(trace, id, None, "work", start, start + hours * HOUR, attributes=attributes)


def placed_on(store, when, lookback_days):
    placed = place(TraceIndex(store), [when], lookback_days).on(when)
    ids = placed.sessions["session_id"].take(placed.members["session"]).to_pylist()
    return {(when, *pair) for pair in zip(ids, placed.members["trace_id"].to_pylist(), strict=True)}


def by_the_rule(traces, lookback_days):
    """The documented rule, over all of history at once."""
    by_key, found = defaultdict(list), set()
    for key, spans in traces:
        start = min(each.start_time for each in spans)
        end = min(max(each.end_time for each in spans), start + 7 * NS_PER_DAY)
        by_key[key or spans[0].trace_id].append((start, end, spans[0].trace_id))
    for key, uses in by_key.items():
        latest = None
        for start, end, trace in sorted(uses):
            if latest is None or start - latest > lookback_days * NS_PER_DAY:
                began = to_datetime(start).date()
                id = key if latest is None else f"{key}~{began}"
            latest = max(latest or 0, end)
            found.add((began, id, trace))
    return found


@pytest.mark.parametrize("lookback_days", [1, 3])
def test_each_day_alone_is_placed_as_all_of_history_would_be(tmp_path, lookback_days):
    rng = random.Random(lookback_days)
    traces = [("daily", [span(f"d{number}", "daily", number + 0.5, 1)]) for number in range(5, 45)]
    for number in range(60):
        key, at = rng.choice([*"abcdefgh", None]), rng.uniform(0, 50)
        stating = span(f"t{number}", key, at, rng.choice([0, 1, 30, 240]))
        far = span(f"t{number}", None, max(at + rng.choice([0, 0, 0, -1, 1, 4, -25, 9]), 0), id="2")
        traces.append((key, [stating, far]))
    store = Store(tmp_path)
    days = store_spans(store, "test", [each for _, spans in traces for each in spans])
    assert set().union(*(placed_on(store, each, lookback_days) for each in days)) == by_the_rule(traces, lookback_days)


def test_an_id_that_comes_back_every_week_does_not_open_old_days(tmp_path, monkeypatch):
    store = Store(tmp_path)
    store_spans(store, "test", [span(f"t{number}", "ann", 7 * number) for number in range(20)])
    placed_on(store, day(133), 3)
    opened, real = set(), store.open
    monkeypatch.setattr(store, "open", lambda path, *more: opened.add(path.split("/")[-2]) or real(path, *more))
    assert placed_on(store, day(133), 3) == {(day(133), f"ann~{day(133)}", "t19")}
    assert opened == {f"day={day(number)}" for number in (119, 126, 133)}

    store.write(f"_state/ids/{day(0):%Y-%m}", b"damaged")
    assert placed_on(store, day(133), 3) == {(day(133), f"ann~{day(133)}", "t19")}

    Eraser(store).spans([day(7 * number) for number in range(19)], lambda rows: rows.slice(0, 0), None)
    assert placed_on(store, day(133), 3) == {(day(133), "ann", "t19")}


def test_the_record_of_files_stays_small_however_often_one_grows(project, monkeypatch):
    monkeypatch.setattr(receipts, "_SMALL_FILES", 3)
    first, spans = project.configure().write("first.jsonl", turn(session="first")), []
    for number in range(5):
        project.write("growing.jsonl", spans := spans + turn(session=f"s{number}"))
        project.pipeline().fetch([date(2026, 12, 1)])
    (file,) = project.lake.store.files("_state/file_traces")
    assert project.sql(f"select count(*) from 'lake/{file.path}'") == [(6,)]
    assert set(eval_pipeline.score(first).session_id) == {"first"}
