import os
import shutil
from datetime import date

import duckdb
import pandas as pd
import pyarrow.parquet as pq
import pytest

from eval_pipeline import Lake
from eval_pipeline.lake.catalogue import TABLES, VIEWS
from eval_pipeline.lake.query import run_query
from eval_pipeline.lake.run_tables import TRIALS
from eval_pipeline.lake.runs import RunFiles
from eval_pipeline.lake.views import View
from support.project import Project
from support.spans import Trace, lines, turn


def test_every_table_can_be_queried_before_anything_is_written(tmp_path):
    lake = Lake(tmp_path / "new")
    for table in TABLES:
        frame = lake.sql(f"from {table.name}")
        assert (len(frame), list(frame.columns)) == (0, [table.partition, *table.columns])
    assert len(lake.sql("show tables")) == len(TABLES) + len(VIEWS)
    assert not (tmp_path / "new").exists()


def test_plain_parquet_readers_see_the_rows_that_sql_gives(project):
    project.configure().write("a.jsonl", lines(turn(tools=["a"]) + turn(at="2026-12-03T09:00:00")) + b"{oops")
    project.run_days("2026-12-01", "2026-12-03")
    for name in ("spans", "sessions", "turns", "tool_calls", "scores", "daily_scores", "rejects"):
        ours = project.lake.sql(f"from {name} order by all")
        files = f"read_parquet('lake/{name}/**/*.parquet', union_by_name = true)"
        with duckdb.connect() as connection:
            plain = connection.execute("set TimeZone = 'UTC'").sql(
                f"select {', '.join(ours.columns)} from {files} order by all"
            )
            pd.testing.assert_frame_equal(plain.df(), ours)
        assert len(pd.read_parquet(f"lake/{name}")) == len(ours) > 0


def test_a_lake_can_have_any_characters_in_its_path(tmp_path):
    project = Project(tmp_path / "it's [a] *lake? day=7").configure()
    project.write("a.jsonl", turn())
    project.run_days("2026-12-01")
    assert project.sql("select day, input from sessions") == [(date(2026, 12, 1), "Hi")]


def test_values_are_bound_as_parameters(tmp_path):
    assert Lake(tmp_path).sql("select ? as text", ["'; drop table x"]).text[0] == "'; drop table x"


def test_a_rerun_with_fewer_rows_leaves_fewer_rows(project):
    (project.folder / "checks.py").write_text("from eval_pipeline import evaluator\nok = evaluator(lambda turn: True)")
    spans = [s for n in range(10) for s in turn(session=f"s{n % 8}", at=f"2026-12-01T12:{n:02}:00")]
    project.configure(evaluators=["checks:ok"]).write("a.jsonl", spans)
    project.run_days("2026-12-01")
    assert project.sql("select count(*) from scores") == [(10,)]
    project.configure(evaluators=[{"type": "checks:ok", "turns": "last"}]).run_days("2026-12-01")
    assert project.sql("select count(*), (select sum(n) from daily_scores) from scores") == [(8, 8)]


def test_a_day_with_no_traces_differs_from_one_never_run(project):
    project.configure().run_days("2026-12-02")
    assert project.sql("select day, n_sessions, n_scores from days") == [(date(2026, 12, 2), 0, 0)]


def test_the_schema_is_declared_and_older_files_read_null(project):
    project.configure(evaluators=[{"type": "trajectory", "expected": list("abcde")}])
    project.write("a.jsonl", turn(tools="abcde") + turn(tools="ab", at="2026-12-02T12:00:00"))
    project.run_days("2026-12-01", "2026-12-02")
    older = project.folder / "lake/scores/day=2026-12-01/data.parquet"
    pq.write_table(pq.ParquetFile(older).read().drop_columns("layer"), older)
    assert project.sql("select avg(score), list(layer order by day) from scores") == [(0.7, [None, "tool_use"])]
    project.configure().run_days("2026-12-01")
    assert project.sql("select layer from scores where evaluator = 'trajectory' order by day") == [
        (None,),
        ("tool_use",),
    ]


@pytest.mark.parametrize("small_file_bytes", [0, 2**20])
@pytest.mark.parametrize("order", [1, -1])
def test_the_same_copy_of_a_span_is_kept_in_any_order(project, monkeypatch, order, small_file_bytes):
    monkeypatch.setattr("eval_pipeline.lake.spans._SMALL_FILE_BYTES", small_file_bytes)
    root, model = turn()
    project.configure()
    for number, spans in enumerate([[root | {"endTimeUnixNano": "0"}], [model, model], [root, model]][::order]):
        project.write(f"{number}.jsonl", spans)
        project.run_days("2026-12-01")
    assert project.sql("select count(*), count(end_time) from spans") == [(2, 2)]
    assert project.sql("select complete from sessions") == [(True,)]


@pytest.mark.parametrize("names", [["zebra", "aardvark"], ["aardvark", "zebra"]])
def test_a_span_from_two_sources_is_stored_once(project, names):
    project.write("a.jsonl", turn())
    for count in (1, 2):
        project.configure(sources={name: {"type": "files", "path": "traces"} for name in names[:count]}).run_days(
            "2026-12-01"
        )
    assert project.sql("select source, count(*) from spans group by all") == [("aardvark", 2)]
    assert project.sql("select distinct source from scores") == [("aardvark",)]


def test_a_reject_is_listed_once_and_goes_when_its_line_is_finished(project):
    whole = lines(turn(tools=["a"]))
    path = project.configure().write("live.jsonl", whole[:-30])
    for attempt in range(2):
        os.utime(path, ns=(attempt, attempt))
        assert project.run_days("2026-12-01")["rejects"] == 1
        assert project.sql("select source, location, reason from rejects") == [
            ("app", f"{path}:3", "the record is cut off")
        ]
    project.write("live.jsonl", whole)
    assert project.run_days("2026-12-01").items() >= {"spans_read": 3, "spans_stored": 1, "rejects": 0}.items()
    assert project.sql("select (select count(*) from rejects), count(*) from spans") == [(0, 3)]


def test_more_days_than_open_files_allow(project, monkeypatch):
    monkeypatch.setattr("eval_pipeline.stages.staging._MAX_OPEN_DRAFTS", 2)
    monkeypatch.setattr("eval_pipeline.stages.staging._BUFFER_BYTES", 1)
    turns = [turn(at=f"2026-12-0{day}T12:00:00") for day in range(1, 6)]
    project.configure().write("a.jsonl", [spans[place] for place in (0, 1) for spans in turns])
    project.run_days("2026-12-01", "2026-12-05")
    assert project.sql("select count(*), sum(input_tokens) from sessions where complete") == [(5, 500)]


def test_an_edited_file_replaces_its_spans(project):
    content = lines(turn(answer="No refund for you today"))
    project.configure(evaluators=[{"type": "contains", "value": "refund"}]).write("a.jsonl", content)
    project.run_days("2026-12-01")
    project.write("a.jsonl", content.replace(b"No refund for you today", b"Sorry"))
    assert project.run_days("2026-12-01")["spans_stored"] == 1
    assert project.sql("select output, score from sessions join scores using (session_id)") == [("Sorry", 0)]


def test_a_renamed_source_takes_over_its_rows(project):
    project.write("a.jsonl", lines(turn()) + b"oops")
    for name in ("prod", "production"):
        project.configure(sources={name: {"type": "files", "path": "traces"}}).run_days("2026-12-01")
    assert (
        project.sql("select source from rejects union all select distinct source from daily_scores")
        == [("production",)] * 2
    )


def test_deleted_spans_are_fetched_again(project):
    project.configure().write("a.jsonl", turn())
    project.run_days("2026-12-01")
    before = project.tables()
    for folder in ("spans", "_state", "sessions"):
        shutil.rmtree(project.folder / "lake" / folder)
        project.run_days("2026-12-01")
        assert project.tables() == before


def test_a_view_brings_the_tables_and_views_under_it(project, monkeypatch):
    views = (View("talks", "select day, input from sessions"), View("n_talks", "select count(*) as n from talks"))
    monkeypatch.setattr("eval_pipeline.lake.query.VIEWS", views)
    project.configure().write("a.jsonl", turn())
    project.run_days("2026-12-01")
    assert project.sql("select n, (select count(*) from spans) from N_TALKS") == [(1, 2)]


def test_a_run_named_like_a_number_stays_text(project):
    for run in ("007", "1.10"):
        RunFiles(project.lake.store, run).write(TRIALS, [{"case_name": "a", "day": date(2026, 12, 1)}])
    assert project.sql("select run, day from trials where run = '007'") == [("007", date(2026, 12, 1))]


@pytest.mark.parametrize("ended_at", ["2026-12-01T23:59:59.9996", "2026-12-02T00:00:00"])
@pytest.mark.parametrize("arrival", [[[0], [1]], [[1], [0]], [[0, 1]]])
def test_copies_of_a_span_on_both_sides_of_midnight_are_stored_once(project, arrival, ended_at):
    times = {"2026-12-01T23:59:59.9996", "2026-12-02T00:00:00"}
    ended, other = (Trace(at).agent() for at in (ended_at, *times - {ended_at}))
    copies = [ended, ended | {"startTimeUnixNano": other["startTimeUnixNano"], "endTimeUnixNano": "0"}]
    day = date.fromisoformat(ended_at[:10])
    project.configure(evaluators=["no_tool_errors"])
    for number, chosen in enumerate(arrival):
        project.write(f"{number}.jsonl", [copies[each] for each in chosen])
        project.run_days("2026-12-01", "2026-12-02")
    assert project.sql("select day, end_time is null from spans") == [(day, False)]
    assert project.sql("select day, complete from sessions") == [(day, True)]
    assert project.pipeline().fetch([day]).counts([day])["parts_read"] == 0
    assert project.pipeline().fetch([day], refetch=True).counts([day])["spans_stored"] == 0


def test_a_folder_that_cannot_be_listed_is_an_error_and_not_a_day_without_rows(project, monkeypatch):
    project.configure().write("a.jsonl", turn())
    project.run_days("2026-12-01")

    def scandir(path, real=os.scandir):
        if "scores/day=" in str(path):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    result = project.cli("sql", "select count(*) from scores")
    assert (result.code, result.out, "Permission denied" in result.err) == (3, "", True)


def test_a_query_never_meets_a_moving_session_on_both_days(project):
    project.configure().write("a.jsonl", turn(session="s", at="2026-12-02T00:03:00") + turn(at="2026-12-01T12:00:00"))
    project.run_days("2026-12-01", "2026-12-02")

    def slowly(result):
        """Reads the later day, lets the session move, and then reads the earlier day."""
        later = result.filter("day = '2026-12-02'").fetchall()
        if later:
            project.write("b.jsonl", turn(session="s", at="2026-12-01T23:58:00"))
            project.run_days("2026-12-01")
        return later + result.filter("day = '2026-12-01'").fetchall()

    rows = run_query(project.lake.store, "select day from sessions where session_id = 's'", slowly)
    assert rows == [(date(2026, 12, 1),)]
