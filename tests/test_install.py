"""The product as users install it: outside the checkout, with no extra, in a project with packages of its own."""

import json
import os
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from services.processes import free_port, installed, running
from support.spans import turn

pytestmark = pytest.mark.install
ROOT = Path(__file__).parents[1]
UV = Path(sys.executable).with_name("uv")
CREATE = ("micromamba", "create", "--yes", "--channel", "conda-forge", "--prefix")
ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}

CHECKS = """
from assets import WORD
from eval_pipeline import evaluator
from resources import WORD as SAME

@evaluator
def own_packages_are_found(session):
    return WORD == SAME == "mine"
"""
CONFIG = """
start: 2026-12-01
sources: {prod: {type: files, path: traces/}}
evaluators: [no_tool_errors, "checks:own_packages_are_found"]
"""
ASSETS = "{assetNodes {assetKey {path} assetMaterializations {partition}}}"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), text=True, capture_output=True, env=ENVIRONMENT, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def origins(tmp_path_factory):
    """A wheel and a git repository of the files as they are now, committed or not."""
    copy = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0")[:-1]:
        if os.path.lexists(ROOT / name):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name, follow_symlinks=False)
    for step in (["init"], ["add", "."], ["commit", "--message", "A copy"]):
        run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", *step, cwd=copy)
    run(UV, "build", "--python", sys.executable, cwd=copy)  # the wheel is built from the source archive
    return {"wheel": next(copy.glob("dist/*.whl")), "git": f"git+{copy.as_uri()}"}


@pytest.mark.parametrize("origin", ["wheel", "git"])
@pytest.mark.parametrize("version", ["3.11", "3.13"])
def test_an_installed_copy_backfills_and_serves_the_ui(project, origins, version, origin):
    venv = project.folder / ".venv"
    python = installed(f"python-{version}", lambda folder: run(*CREATE, folder, f"python={version}"))
    run(UV, "venv", "--python", python / "bin" / "python", venv)
    run(UV, "pip", "install", "--python", venv, "--constraints", ROOT / "constraints.txt", origins[origin])
    for package in ("assets", "resources"):
        Path(package).mkdir()
        Path(package, "__init__.py").write_text("WORD = 'mine'")
    Path("checks.py").write_text(CHECKS)
    Path("evals.yaml").write_text(CONFIG)
    project.write("a.jsonl", turn(tools=["search"]))
    program = venv / "bin" / "eval-pipeline"

    rows = json.loads(run(program, "backfill", "--from", "2026-12-01", "--to", "2026-12-02", "--format", "json"))
    assert {row["evaluator"]: row["mean"] for row in rows} == {"no_tool_errors": 1, "own_packages_are_found": 1}
    run(program, "report", "-o", "report.html")
    assert "own_packages_are_found" in Path("report.html").read_text()

    address = f"http://127.0.0.1:{(port := free_port())}"
    with running([program, "ui", "--port", str(port)], f"{address}/server_info", env=ENVIRONMENT) as ui:
        try:
            body, headers = json.dumps({"query": ASSETS}).encode(), {"content-type": "application/json"}
            with urllib.request.urlopen(urllib.request.Request(f"{address}/graphql", body, headers)) as reply:
                nodes = {node["assetKey"]["path"][-1]: node for node in json.load(reply)["data"]["assetNodes"]}
            assert {"partition": "2026-12-01"} in nodes["scores"]["assetMaterializations"]
        finally:
            ui.terminate()  # so that it stops the servers that it started
            ui.wait(60)
