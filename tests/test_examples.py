"""Follows examples/library/README.md from the top, with the example's own stand-in for a model's server.

Commands exit with 0 unless their comment says otherwise. A YAML block is an edit of evals.yaml, and a text block holds
lines that the commands before it print.
"""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import threading
import urllib.request
import uuid
from contextlib import ExitStack
from http.server import ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import pytest
from ruamel.yaml import YAML

EXAMPLES = Path(__file__).parents[1] / "examples"
README = (EXAMPLES / "library/README.md").read_text()


class Reader:
    def __init__(self, project, stack):
        self.project, self.stack, self.printed = project, stack, ""
        shutil.copytree(EXAMPLES / "library", ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("lake", "traces"))

    def follow(self, text):
        for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
            getattr(self, language)(block)

    def sh(self, block):
        self.printed = ""
        for line in block.splitlines():
            words = shlex.split(line, comments=True)
            variables = dict([words.pop(0).split("=")]) if "=" in words[0] else {}
            if words[-1] == "&":
                self.serve(*words[1:-1])
            elif words[0] == "eval-pipeline":
                with mock.patch.dict(os.environ, variables):
                    done = self.project.cli(*words[1:])
                assert done.code == ("# exits with 1" in line), f"{line}\n{done.out}{done.err}"
                self.printed += done.out + done.err
            else:
                subprocess.run(re.sub("^python", shlex.quote(sys.executable), line), shell=True, check=True)

    def serve(self, script, port):
        """On a free port, in place of the one shown."""
        server = self.stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), runpy.run_path(script)["Handler"]))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.stack.callback(server.shutdown)
        Path("evals.yaml").write_text(Path("evals.yaml").read_text().replace(port, str(server.server_port)))

    def yaml(self, block):
        yaml = YAML()
        config = yaml.load(Path("evals.yaml"))
        for key, value in yaml.load(block).items():
            config[key] = {**config[key], **value} if isinstance(value, dict) else value
        yaml.dump(config, Path("evals.yaml"))

    def text(self, block):
        printed = [line.split() for line in self.printed.splitlines()]
        for line in block.splitlines():
            assert line.split() in printed, self.printed


@pytest.fixture
def reader(project):
    with ExitStack() as stack:
        yield Reader(project, stack)


def test_the_eight_jobs_give_what_the_page_says(reader, project):
    reader.follow(re.sub(r"```\w+\n[^`]*OPENSEARCH_URL[^`]*```", "", README))

    assert project.sql("select count(*) from verdicts where evaluator = 'honest'") == [(6,)]
    garbled = "select count(*) filter (not passed), count(score) from scores where evaluator = 'whole_loan_id'"
    assert project.sql(garbled) == [(7, 60)]
    assert project.sql("select distinct annotator from labels") == [("model-labelled",)]
    assert project.sql("select ending, n_turns from conversations") == [("goal_reached", 2)]
    assert "<failure" in Path("junit.xml").read_text()


@pytest.mark.services
def test_opensearch_gives_the_same_figures_as_the_file(reader, project, opensearch_url, monkeypatch):
    index = f"library-{uuid.uuid4().hex}"
    monkeypatch.setenv("OPENSEARCH_URL", opensearch_url)
    reader.follow(README.partition("## Promote")[0].replace("library-spans", index))
    urllib.request.urlopen(urllib.request.Request(f"{opensearch_url}/{index}", method="DELETE")).close()

    assert project.sql("select count(*) from fetches where source = 'prod'")[0][0] >= 30
