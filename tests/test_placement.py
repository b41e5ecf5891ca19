"""Which session a span ends up in, and on which day."""

import json
import random
from datetime import date

import pytest

from eval_pipeline.stages import gather
from support.damage import seeds
from support.project import Project
from support.same_lake import Reader, content
from support.spans import Trace, lines, request, turn

SESSIONS = "select day::varchar, session_id, n_turns from sessions order by all"


def days_of(project, session_id):
    tables = ("sessions", "turns", "tool_calls", "model_calls", "transcripts", "scores")
    return {
        day
        for table in tables
        for (day,) in project.sql(f"select day::varchar from {table} where session_id = '{session_id}'")
    }


def test_a_session_that_crosses_midnight_is_whole_on_the_day_it_began(project):
    project.configure().write("1.jsonl", turn("One", session="s", at="2026-12-01T23:58:00"))
    project.write("2.jsonl", turn("Two", "Bye", ["a"], session="s", at="2026-12-02T00:03:00"))
    project.run_days("2026-12-01", "2026-12-02")
    assert project.sql("select day::varchar, n_turns, input, output from sessions") == [("2026-12-01", 2, "One", "Bye")]
    assert days_of(project, "s") == {"2026-12-01"}


def test_a_later_day_refreshes_the_day_that_its_session_began(project):
    project.configure().write("1.jsonl", turn(session="s", at="2026-12-01T23:58:00") + turn(session="other"))
    project.run_days("2026-12-01")
    trace = Trace("2026-12-03T00:03:00", "s")
    trace.tool(trace.agent(), "pay", error="declined")
    project.write("3.jsonl", trace.spans)
    assert project.run_days("2026-12-03").items() >= {"mapped": 1, "scored": 2}.items()
    assert project.sql(SESSIONS) == [("2026-12-01", "other", 1), ("2026-12-01", "s", 2)]
    assert project.sql("select day::varchar, mean from daily_scores where evaluator = 'no_tool_errors'") == [
        ("2026-12-01", 0.5)
    ]


def test_a_first_turn_that_arrives_last_moves_the_session_and_leaves_nothing_behind(project):
    project.configure().write("2.jsonl", turn("Two", tools=["a"], session="s", at="2026-12-02T00:03:00"))
    project.run_days("2026-12-01", "2026-12-02")
    project.write("1.jsonl", turn("One", session="s", at="2026-12-01T23:58:00"))
    project.run_days("2026-12-01")
    assert days_of(project, "s") == {"2026-12-01"}
    assert project.sql("select distinct day::varchar from daily_scores") == [("2026-12-01",)]
    assert project.sql("select n_sessions from days order by day") == [(1,), (0,)]


def test_a_root_that_brings_the_session_id_late_absorbs_its_trace(project):
    root, *children = turn(tools=["a"], session="s", at="2026-12-01T23:59:59.5")
    project.configure().write("children.jsonl", children)
    project.run_days("2026-12-01", "2026-12-02")
    assert project.sql("select day::varchar, session_id, complete from sessions") == [
        ("2026-12-02", root["traceId"], False)
    ]
    project.write("root.jsonl", [root])
    project.run_days("2026-12-01")
    assert project.sql("select day::varchar, session_id, complete, n_tool_calls from sessions") == [
        ("2026-12-01", "s", True, 1)
    ]
    assert days_of(project, root["traceId"]) == set()


def test_ids_match_exactly_and_midnight_belongs_to_the_next_day(project):
    spans = (
        turn(session="s-1", at="2026-12-01T00:00:00")
        + turn(session="s-10")
        + turn(session="s-2", at="2026-12-02T00:00:00")
    )
    project.configure().write("a.jsonl", spans)
    project.run_days("2026-12-01")
    assert project.sql(SESSIONS) == [("2026-12-01", "s-1", 1), ("2026-12-01", "s-10", 1)]


def test_an_id_reused_after_a_silence_gets_a_suffix_whichever_comes_first(project):
    project.configure().write(
        "late.jsonl", turn(session="s", at="2026-12-20T12:00:00") + turn(session="s", at="2026-12-22T12:00:00")
    )
    project.run_days("2026-12-20")
    assert project.sql(SESSIONS) == [("2026-12-20", "s", 2)]
    project.write("early.jsonl", turn(session="s"))
    project.run_days("2026-12-01")
    assert project.sql(SESSIONS) == [("2026-12-01", "s", 1), ("2026-12-20", "s~2026-12-20", 2)]
    assert project.sql("select count(*) from scores join sessions using (day, session_id)") == [(4,)]

    project.configure(lookback_days=30).run_days("2026-12-01")
    assert project.sql(SESSIONS) == [("2026-12-01", "s", 3)]


def test_the_outermost_session_id_wins(project):
    trace = Trace()
    job = trace.span("nightly job", end=99)
    for number in range(2):
        agent = trace.agent(f"Q{number}", parent=job, start=1 + number, **{"session.id": f"s{number}"})
        inner = trace.agent(
            name="inner", parent=trace.tool(agent, "ask", 3), start=3.1, **{"gen_ai.conversation.id": "own"}
        )
        trace.tool(inner, f"t{number}", 3.2)
    project.configure().write("a.jsonl", trace.spans)
    project.run_days("2026-12-01")
    assert project.sql("select session_id, input, n_turns, complete from sessions order by all") == [
        ("s0", "Q0", 1, True),
        ("s1", "Q1", 1, True),
    ]
    assert project.sql("select session_id, name from tool_calls where seq = 1 order by all") == [
        ("s0", "t0"),
        ("s1", "t1"),
    ]


def test_a_session_id_can_be_a_number_or_on_the_resource(project):
    project.configure().write("a.jsonl", turn(session=42))
    project.write("b.json", json.dumps(request(turn(), resource={"session.id": "r", "service.version": "9"})).encode())
    project.run_days("2026-12-01")
    assert project.sql("select session_id, agent_version from sessions order by all") == [("42", None), ("r", "9")]


def test_only_changed_sessions_are_mapped_and_a_new_evaluator_maps_none(project):
    project.configure().write("a.jsonl", [span for number in range(5) for span in turn(session=f"s{number}")])
    assert project.run_days("2026-12-01").items() >= {"parts_read": 1, "mapped": 5, "scored": 10}.items()
    assert project.run_days("2026-12-01").items() >= {"parts_read": 0, "mapped": 0, "scored": 0}.items()
    project.configure(evaluators=["no_tool_errors", {"type": "max_turns", "limit": 1}])
    assert project.run_days("2026-12-01").items() >= {"parts_read": 0, "mapped": 0, "scored": 5}.items()
    assert project.sql("select count(distinct evaluator), count(*) from scores") == [(3, 15)]


def test_new_prices_change_costs_without_a_fetch(project):
    project.configure(evaluators=[{"type": "cost", "max_usd": 1}]).write("a.jsonl", turn())
    project.run_days("2026-12-01")
    assert project.sql("select status from scores") == [("not_applicable",)]
    (project.folder / "traces" / "a.jsonl").unlink()
    project.configure(evaluators=[{"type": "cost", "max_usd": 1}], prices={"small": {"input": 1e4, "output": 1e4}})
    project.run_days("2026-12-01")
    assert project.sql("select sessions.cost_usd, passed from sessions join scores using (session_id)") == [
        (1.1, False)
    ]


def test_sessions_scattered_through_a_file_wait_on_disk(project, tmp_path_factory, monkeypatch):
    turns = [turn(f"Q{n}", tools=["a"], session=f"s{n % 20}", at=f"2026-12-01T12:{n:02}:00") for n in range(60)]
    scattered = [spans[place] for place in range(3) for spans in turns]
    clean = Project(tmp_path_factory.mktemp("clean")).configure()
    clean.write("a.jsonl", scattered)
    clean.run_days("2026-12-01")

    monkeypatch.setattr("eval_pipeline.stages.staging._BUFFER_BYTES", 10_000)
    monkeypatch.setattr(gather, "MEMORY_BYTES", 30_000)
    monkeypatch.setattr(gather, "BATCH_BYTES", 20_000)
    spills = []
    monkeypatch.setattr(gather.pa, "compress", lambda *a, real=gather.pa.compress: spills.append(1) or real(*a))
    project.configure().write("a.jsonl", scattered)
    project.run_days("2026-12-01")
    assert spills
    assert project.tables() == clean.tables()


def history():
    """Sessions that cross midnight, reuse an id, have none, or have a span that was first sent while open."""
    times = {"a": ["01T23:59:58", "02T00:04:00", "09T10:00:00"], "b": ["02T09:00:00", "04T09:00:00", "06T23:59:59"]}
    spans = [
        s
        for name, each in times.items()
        for at in each
        for s in turn(at, tools=["t"], session=name, at=f"2026-12-{at}")
    ]
    spans += turn(at="2026-12-03T23:59:59.9")
    return [*spans, spans[0] | {"endTimeUnixNano": "0"}]


HISTORY = history()


@pytest.fixture(scope="module")
def clean_tables(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("clean")).configure()
    project.write("all.jsonl", HISTORY)
    project.run_days("2026-12-01", "2026-12-09")
    assert project.sql("select session_id, n_turns from sessions where length(session_id) < 20 order by all") == [
        ("a", 2),
        ("a~2026-12-09", 1),
        ("b", 3),
    ]
    return content(project.lake)


@pytest.mark.parametrize("seed", seeds(3))
def test_any_order_split_or_repetition_gives_the_same_tables(project, clean_tables, seed):
    rng, reader = random.Random(seed), Reader(project.configure().folder / "lake")
    spans = HISTORY + rng.choices(HISTORY, k=8)
    rng.shuffle(spans)
    for number in range(rng.randint(1, 4)):
        size, day = rng.randint(1, 12), rng.randint(1, 9)
        project.write(f"{number}.jsonl", spans[:size])
        del spans[:size]
        project.run_days(str(date(2026, 12, max(day - rng.randint(0, 3), 1))), str(date(2026, 12, day)))
        reader.look()
    project.write("rest.jsonl", spans)
    project.run_days("2026-12-01", "2026-12-09")
    assert content(project.lake) == clean_tables


def test_one_session_that_cannot_be_mapped_does_not_stop_its_day(project):
    overflowing = lines(turn(session="bad", note="HERE")).replace(b'"HERE"', b"1e999")
    deep = Trace(session="deep")
    deep.tool(deep.agent(), "a", arguments="[" * 950 + "]" * 950)
    result = project.cli("score", project.write("a.jsonl", overflowing + lines(deep.spans)))
    assert (result.code, "The session 'bad' could not be read" in result.err) == (0, True)
    assert project.sql("select session_id, n_turns from sessions order by all") == [("bad", 0), ("deep", 1)]
    assert project.sql("select distinct status from scores where session_id = 'bad'") == [("unknown",)]
