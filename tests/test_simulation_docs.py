"""The examples of docs/chaos.md and docs/simulation.md, on a scripted stand-in for the model."""

import json
import re
from pathlib import Path

import pytest

from eval_pipeline.cases import faults
from support.stand_in_judge import completion

PAGES = "".join((Path(__file__).parents[1] / "docs" / name).read_text() for name in ("chaos.md", "simulation.md"))


@pytest.fixture
def judge(project, judge_server):
    Path("my_agent.py").write_text("from support.suites import agent\ndef task() -> 'Agent': return agent()")
    for name in ("cases.yaml", "explore.generated.yaml"):
        Path(name).write_text(f"- {{input: {name}, expected_output: a}}")
    judge_server.script = lambda prompt: completion(
        json.dumps(
            {"persona": "A sailor.", "goal": "Words."}
            if "<message>" in prompt
            else {"reason": "Done.", "status": "goal_reached", "message": ""}
        )
    )
    return f"\njudge: {json.dumps(judge_server.settings())}\n"


@pytest.mark.parametrize("text", re.findall(r"```yaml\n(.*?)```", PAGES, re.DOTALL), ids=lambda text: text.split()[1])
def test_the_suites_are_valid(project, judge, text):
    Path("evals.yaml").write_text(text + judge)
    assert project.cli("run", text.split()[1].rstrip(":"), "--dry-run", "--format", "json").json()["trials"] > 0


def test_the_python_examples_run(project, judge, capsys, monkeypatch):
    monkeypatch.syspath_prepend(project.folder)
    Path("evals.yaml").write_text(judge)
    names = {"__name__": "example"}
    for code in re.findall(r"```python\n(.*?)```", PAGES, re.DOTALL):
        exec(code, names)
    assert capsys.readouterr().out == "goal_reached Done.\n"
    assert names["refund"].tool_spec["inputSchema"]["json"]["required"] == ["order_id"]


def test_every_fault_is_described():
    assert [name for name in faults.FAULTS if f"`{name}`" not in PAGES] == []
