"""The manual's examples run, and its lists are whole."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
import typer.main

from eval_pipeline.cli import app
from support.spans import turn

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("**/*.md")), *sorted(ROOT.glob("examples/**/*.md"))]


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


# The examples of the other pages are run beside the tests of their subjects.
@pytest.mark.parametrize(
    "code",
    [
        code
        for each in PAGES
        if each.stem in ("README", "evaluators", "dagster", "concepts")
        for code in blocks(each.read_text(), "python")
    ],
    ids=lambda code: code[-30:],
)
def test_python_examples_run(project, code):
    project.configure().write("a.jsonl", turn(tools=["a"]))
    names = {"__name__": "example"}
    exec(code, names)
    if checks := [each for each in names.values() if type(each).__name__ == "EvaluatorType"]:
        assert set(sys.modules["eval_pipeline"].score("traces", evaluators=checks).status) == {"scored"}
    elif "defs" in names:
        own = sys.modules["eval_pipeline"].build_definitions().resolve_all_asset_specs()
        assert len(names["defs"].resolve_all_asset_specs()) == len(own) + 1
    else:
        assert len(names["failures"]) == 1


def test_the_example_configuration_is_valid(project, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "none")
    Path("evals.yaml").write_text(blocks(page("concepts"), "yaml")[0])
    assert project.pipeline().evaluator_names == ["no_tool_errors", "refunded", "honest"]


def test_every_command_line_is_one_that_the_program_takes():
    lines = [line for each in PAGES for block in blocks(each.read_text(), "sh") for line in block.splitlines()]
    commands = [found[1] for line in lines if (found := re.match(r"(?:\w+=\S+ )?eval-pipeline (.*?)(?: > .*)?$", line))]
    root = typer.main.get_command(app)
    for line in commands:
        command, words = root, shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context(line, words)  # which parses them, and runs nothing
    assert len(commands) > 50


def test_the_queries_outside_the_recipes_run(project):
    project.cli("score", project.write("a.jsonl", turn()))
    (scores,), (costs,) = (blocks(page(name), "sql") for name in ("lake", "models"))
    assert (len(project.sql(scores)), project.sql(costs)) == (2, [])


def test_the_example_dialect_loads(project):
    (settings,), (code,) = (blocks(page("dialects"), language) for language in ("yaml", "python"))
    Path("evals.yaml").write_text(settings)
    Path("monocle_dialect.py").write_text(code)
    assert project.cli("score", project.write("a.jsonl", turn())).code == 0
    assert project.sql("select input from sessions") == [("Hi",)]  # it leaves other spans to the built-in ones


def test_the_references_say_what_the_code_says():
    pages = runpy.run_path(str(ROOT / "docs" / "reference" / "generate.py"))["pages"]()
    assert [file.name for file, text in pages.items() if file.read_text() != text] == [], "run `make docs`"
    assert not re.findall(r".*\|  \|\n", page("reference/configuration")), "give each key a docstring"


def test_links_lead_somewhere():
    for each in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", each.read_text()):
            target = each.parent / path if path else each
            assert target.exists(), (each.name, path)
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], each.name
