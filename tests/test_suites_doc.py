"""The examples of docs/suites.md."""

import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[1] / "docs" / "suites.md").read_text()
FIRST, CASES, *OTHERS = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
AGENT = """
def task(case, trial):
    calls = {"Refund order 7": ["find_order"], "Yes, go ahead": ["refund"]}.get(case.input, [])
    return {"output": "Refunded" if trial.history else "Sure?", "trajectory": calls}
"""


@pytest.fixture
def files(project, monkeypatch):
    monkeypatch.setenv("AGENT_TOKEN", "none")
    for name, text in {"cases.yaml": CASES, "my_agent.py": AGENT, "agent.py": ""}.items():
        Path(name).write_text(text)
    Path("hidden_tests").mkdir()


def test_the_first_example_passes(project, files):
    Path("evals.yaml").write_text(FIRST)
    assert "1 of 1 reference solutions pass" in project.cli("check").out
    assert project.cli("run", "regression", "--name", "v2").code == 0
    assert project.sql("select count(*), bool_and(passed) from trials") == [(10, True)]


@pytest.mark.parametrize("text", OTHERS)
def test_the_other_suites_are_valid(project, files, text):
    Path("evals.yaml").write_text(text)
    assert project.cli("run", text.split()[1].rstrip(":"), "--dry-run", "--format", "json").json()["agent_calls"] == 3


def test_the_python_example_runs(project, capsys):
    exec(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[0], {"__name__": "example"})
    assert capsys.readouterr().out.count("HI") == 3
