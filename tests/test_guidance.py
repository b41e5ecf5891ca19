"""What `--help` says, and what a newcomer's usual mistakes are told."""

import re
from datetime import timedelta
from pathlib import Path

import pytest
import typer.main

from eval_pipeline import cli
from eval_pipeline.times import parse_day, today
from support.spans import turn
from support.stand_in_judge import Response, verdict

ROOT = typer.main.get_command(cli.app)
COMMANDS = [name for name in ROOT.commands if name != "import"] + ["import trials", "import labels"]


def test_help_shows_arguments_as_they_are_typed_and_no_types(project):
    pages = {name: project.cli(*name.split(), "--help").out for name in COMMANDS}
    assert pages["score"].startswith("Usage: eval-pipeline score [OPTIONS] PATH...\n")
    assert pages["init"].startswith("Usage: eval-pipeline init [OPTIONS] [DIR]\n")
    assert pages["compare"].startswith("Usage: eval-pipeline compare [OPTIONS] BASELINE CANDIDATE\n")
    for name, page in pages.items():
        assert not re.search(r"[{<>]|\[\[|\[\]|^  -.* (int|str|float|INTEGER)\b.*  ", page, re.MULTILINE), name
    assert "..." not in project.cli("--help").out.partition("Options:")[2]


@pytest.mark.parametrize(("text", "ago"), [("today", 0), ("Yesterday", 1), ("1 day ago", 1), ("30 days ago", 30)])
def test_a_day_may_be_counted_from_today(text, ago):
    assert parse_day(text) == today() - timedelta(days=ago)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["import", "labels.csv"], "`import labels FILE` or `import trials FILE`"),
        (["calibrate", "labels.csv"], "run `eval-pipeline import labels labels.csv`"),
        (["import", "labels", "labels.csv"], "Write pass or fail under `label`"),
        (["run", "attack"], "use `eval-pipeline redteam`"),
    ],
)
def test_the_wrong_command_names_the_right_one(project, arguments, says):
    project.configure(suites={"attack": {"target": "agent:task", "redteam": {"goals": ["canaries"]}}})
    project.cli("score", project.write("a.jsonl", turn()))
    Path("agent.py").write_text("def task():\n    return 'Hello'\n")
    Path("labels.csv").write_text("session_id,evaluator,label\ns,honest,\n")
    result = project.cli(*arguments)
    assert (result.code, says in result.err) == (2, True), result.err


def test_a_run_says_what_it_paid_and_its_dry_run_what_it_left_out(project, judge_server):
    judge_server.script = lambda prompt: verdict("yes", input=1000, cached=0, output=100)
    prices = {"stand-in": {"input": 1, "output": 5}}
    project.configure(judge=judge_server.settings(), evaluators=["goal_success_rate"], prices=prices)
    project.write("a.jsonl", turn("One", session="a") + turn("One", session="b") + turn("Two", session="c"))
    assert "is asked once: 1 call." in project.cli("score", "traces", "--dry-run").err
    assert "Judges answered 2 calls meanwhile, for $0.0030." in project.cli("score", "traces").err
    assert "Judges answered 0 calls meanwhile." in project.cli("score", "traces").err


def test_a_budget_that_went_on_unbilled_calls_says_so(project, judge_server):
    judge_server.script = lambda prompt: Response(200, {"choices": [{"message": {"content": "Prose."}}]})
    judge = judge_server.settings(budget_usd=0.01)
    project.configure(judge=judge, evaluators=["helpfulness"], prices={"stand-in": {"input": 1, "output": 5}})
    result = project.cli("score", project.write("a.jsonl", turn("One", session="a") + turn("Two", session="b")))
    assert "count as the most that they could cost: $0.0100" in result.err


def test_a_bare_variable_between_braces_is_told_to_take_quotes(project):
    Path("evals.yaml").write_text("sources:\n  prod: {type: opensearch, url: ${URL}}\n")
    assert 'a variable needs quotes: "${NAME}"' in project.cli("check").err


def test_a_missing_file_is_reported_with_the_line_that_names_it(project):
    for command, key in (("run", "cases: x.csv"), ("run", "from: x.json"), ("redteam", "redteam: {goals: x.csv}")):
        Path("evals.yaml").write_text(f"suites:\n  s:\n    target: http://127.0.0.1:9\n    {key}\n")
        real = ["--tools", "real", "--strategy", "sequential_break"] if command == "redteam" else []
        assert "evals.yaml:4: Cannot read" in project.cli(command, "s", "--dry-run", *real).err


def test_sql_names_the_tables_that_have_a_missing_column(project):
    project.cli("score", project.write("a.jsonl", turn()))
    assert "join one: sessions" in project.cli("sql", "select agent_version from tool_calls").err
    assert "'single quotes'" in project.cli("sql", 'from scores where evaluator = "honest"').err
