"""The SQL page's confinement, and the recipes that it shares with the manual."""

import csv
import io
import re
import time
from pathlib import Path

import duckdb
import pytest

from eval_pipeline.config import load_config
from eval_pipeline.lake.labels import Label, write_labels
from eval_pipeline.lake.store import Store
from eval_pipeline.viewer import sandbox
from eval_pipeline.viewer.recipes import recipes
from support.bucket import S3Project, new_lake
from support.project import Project
from support.results import write_run
from support.spans import turn
from support.stand_in_judge import Response, StandInJudge
from support.viewer import HOSTILE, fill, serving


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sql") / "it's [a] lake"
    with StandInJudge() as judge:
        project = fill(Project(folder), judge)
        judge.script = lambda prompt: Response(200, {"choices": [{"message": {"content": "Prose."}}]})
        project.write("b.jsonl", turn("Again", tools=["search", "search"], session="loop", at="2026-12-01T09:00:00"))
        project.run_days("2026-12-01")
    write_run(project.lake, "nightly", answer="11 10 00")
    write_labels(project.lake.store, "files", [Label(name="honest", value=True, session_id="rich", turn=1)])
    (folder / "secret.csv").write_text("word\nswordfish\n")
    return project


def ask(project, query, as_csv=False):
    return sandbox.answer(sandbox.Job(str(project.lake.store.root), query, 30, as_csv))


# For each recipe, some values of one row that it must give.
EXPECTED = {
    "The latest day's scores": {"evaluator": "solved", "agent_version": "2", "pass_rate": "0.4286"},
    "Pass rate by agent version": {"evaluator": "solved", "agent_version": "1", "scored": "6", "pass_rate": "1.0"},
    "The newest failures, with their reasons": {"session_id": "rich", "evaluator": "honest", "turn": "1"},
    "Scores that are missing, and why": {"evaluator": "apt_call", "status": "error", "n": "2", "session_id": "loop"},
    "Tools that go with failure": {"tool": "search", "sessions": "13", "failing": "0.3077", "failing_overall": "0.4"},
    "Errors and speed of each tool": {"tool": "lookup", "error_rate": "1.0", "p50_ms": "2000.0"},
    "Which tool fails most, by version": {"agent_version": "2", "tool": "search", "calls": "6", "errors": "0"},
    "The commonest sequences of tools": {"tools": "delegate > sqrt > lookup > apologise", "sessions": "1"},
    "Calls repeated with the same arguments": {"session_id": "loop", "tool": "search", "times": "2"},
    "Latency of turns by day": {"day": "2026-12-01", "turns": "7", "p50_ms": "4000.0", "p99_ms": "10000.0"},
    "The most expensive sessions": {"session_id": "rich", "cost_usd": "0.00045"},
    "What each judge costs": {"evaluator": "honest", "cached_share": "0.4"},
    "Users who meet the most failures": {"user_id": HOSTILE, "sessions": "1", "failing": "1"},
    "Labels that contradict a verdict": {"session_id": "rich", "judge": "false", "person": "true"},
    "Flaky cases": {"case_name": "case-1", "n_passed": "1", "n_trials": "2", "session_id": "nightly-1-1"},
    "Reliability of each run": {"run": "nightly", "k": "2", "pass_at_k": "0.6667", "pass_hat_k": "0.3333"},
}


@pytest.mark.parametrize("recipe", recipes(), ids=lambda recipe: recipe.title)
def test_each_recipe_gives_the_right_rows(filled, recipe):
    answer, expected = ask(filled, recipe.query), EXPECTED[recipe.title]
    assert answer.error is None
    assert expected in [{name: row[answer.names.index(name)] for name in expected} for row in answer.rows]


def test_the_manual_has_the_same_recipes():
    manual = (Path(__file__).parents[1] / "docs" / "sql.md").read_text()
    assert re.findall(r"### (.*)\n\n(?:[^`#\n].*\n\n)?```sql\n([^`]*)\n```", manual) == recipes()


@pytest.mark.parametrize(
    "query",
    [
        "from '{folder}/secret.csv'",
        "from read_text('{folder}/secret.csv')",
        "from '{folder}/lake/scores/../../secret.csv'",
        "select (select count(*) from GLOB('{folder}/*'))",
        "with x as (from main.read_csv('{folder}/secret.csv')) from x",
        "from query('from ''{folder}/secret.csv''')",
        "describe '{folder}/secret.csv'",
        "copy (select 1) to '{folder}/lake/scores/new.csv'",
        "select 1; copy (select 1) to '{folder}/lake/scores/new.csv'",
        "explain analyze copy (select 1) to '{folder}/lake/scores/new.csv'",
        "from enable_logging(storage = 'file', storage_path = '{folder}/lake/scores/logs')",
        "attach '{folder}/lake/scores/new.db'",
        "export database '{folder}/lake/scores/out'",
        "set enable_external_access = true",
        "install httpfs",
    ],
)
def test_it_reads_nothing_else_and_writes_nothing(filled, query):
    before = sorted(filled.folder.rglob("*"))
    answer = ask(filled, query.format(folder=str(filled.folder).replace("'", "''").replace("[", "[[]")))
    assert answer.error and "swordfish" not in answer.error
    assert sorted(filled.folder.rglob("*")) == before


def test_the_database_itself_is_confined(tmp_path):
    """Even if a statement got past the check of its kind."""
    (tmp_path / "secret.csv").write_text("word\nswordfish\n")
    (tmp_path / "lake" / "scores").mkdir(parents=True)
    with sandbox._confined(Store(tmp_path / "lake")) as connection:
        for path in ("secret.csv", "lake/scores/../../secret.csv"):
            with pytest.raises(duckdb.PermissionException):
                connection.execute(f"from '{tmp_path}/{path}'")
        with pytest.raises(duckdb.Error, match="locked"):
            connection.execute("set memory_limit = '100GB'")


def test_results_keep_their_order_and_are_bounded(filled):
    answer = ask(filled, "select range as n, null as é from range(200000) order by n desc; -- the end")
    assert (len(answer.rows), answer.rows[0], answer.is_cut) == (500, ["199999", None], True)
    assert "over 100,000 rows" in ask(filled, "from range(100001)", as_csv=True).error
    assert "syntax error" in ask(filled, "selec 1 from").error
    assert ask(filled, "describe scores").rows[0][0] == "day"


def test_the_page_stops_a_query_at_its_time_limit_and_goes_on(filled):
    config = load_config(filled.folder / "evals.yaml")
    with serving(config, sandbox=(confined := sandbox.Sandbox(config.lake_path))) as viewer:
        page = viewer.page("/sql", q="select input, session_id from sessions where user_id is not null")
        assert "window.hacked" in page.text and not page.values("onerror")

        confined.seconds, started = 0.3, time.monotonic()
        # One call of a function, which DuckDB itself could not interrupt.
        slow = "select levenshtein(repeat('a', 3000000), repeat('b', 3000000))"
        assert "stopped after 0.3 seconds" in viewer.page("/sql", q=slow).text
        assert time.monotonic() - started < 30

        confined.seconds = 30
        saved = viewer.get("/sql", q="select '=1+1' as a, 'é' as b", format="csv").data.decode("utf-8-sig")
        assert list(csv.reader(io.StringIO(saved))) == [["a", "b"], ["'=1+1", "é"]]
        elsewhere = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
        assert b"press Run" in viewer.get("/sql", elsewhere, q=slow).data


def test_a_lake_on_s3(project, monkeypatch, moto_url):
    remote = S3Project(project.folder, new_lake(monkeypatch, moto_url)).configure()
    remote.write("a.jsonl", turn("On S3", tools=["search"], session="s"))
    remote.run_days("2026-12-01")
    assert ask(remote, "select input from sessions").rows == [["On S3"]]
    assert "Permission" in ask(remote, f"from '{project.folder}/traces/a.jsonl'").error
    with serving(load_config()) as viewer:
        assert "no_tool_errors" in viewer.page("/").text and "Median" in viewer.page("/usage").text
        assert "On S3" in viewer.page("/sessions", q="s3", tool="search", status="passed").text
        assert "On S3" in viewer.page("/session", id="s").text
