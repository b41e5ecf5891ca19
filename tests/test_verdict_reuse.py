"""Which verdicts are found again, and at what cost."""

import random
import re
from datetime import UTC, datetime
from pathlib import Path

import pytest

from eval_pipeline.config import Config
from eval_pipeline.lake import journal
from eval_pipeline.lake.journal import Journal, Paid
from eval_pipeline.lake.model_tables import VERDICTS
from eval_pipeline.lake.tables import SCORES
from eval_pipeline.models.engine import Engine
from eval_pipeline.models.settings import ModelSettings
from eval_pipeline.stages.scores import score_days
from support.engine import DAY, HONEST, prepared, score, sessions

REMOTE = {"base_url": "https://a.example/v1"}
LOCAL = {"base_url": "http://127.0.0.1:8080/v1"}


def engine(project, **judge):
    return Engine(Config.model_validate({"judge": {"model": "openai:m"} | judge}), project.lake.store)


@pytest.mark.parametrize(
    ("before", "after", "shared"),
    [
        (REMOTE, {"base_url": "https://b.example/v1"}, False),
        (REMOTE, {"base_url": "https://a.example:8443/v1"}, False),
        (REMOTE, {"base_url": "https://a.example/large/v1"}, False),
        (REMOTE, LOCAL, False),
        (LOCAL, LOCAL | {"server_name": "retrained"}, False),
        (REMOTE, {"base_url": "https://ann:word@A.example:443/v1/", "api_key": "new"}, True),
        (REMOTE, {"base_url": "https://b.example/v1", "server_name": REMOTE["base_url"]}, True),
        (LOCAL, {"base_url": "http://localhost:9000/v1"}, True),
        ({"model": "bedrock:m", "region": "us-east-1"}, {"model": "bedrock:m", "region": "eu-west-1"}, True),
    ],
)
def test_a_model_is_its_name_at_its_server(project, before, after, shared):
    first, second = (engine(project, **each).client(None, "The judge").identity for each in (before, after))
    assert (first == second) == shared


def test_two_local_servers_of_one_configuration_share_nothing(project):
    own = [None, *(ModelSettings(model="openai:m", base_url=f"http://127.0.0.1:{port}/v1") for port in (8081, 8082))]
    assert len({engine(project, **LOCAL).client(each, "A judge").identity for each in own}) == 3


def test_a_move_is_asked_anew_and_said_once(project, judge_server, caplog):
    score(prepared(project, sessions(2), judge_server.settings()))
    assert not caplog.messages
    project.configure(judge=judge_server.settings(server_name="elsewhere"), evaluators=[HONEST])
    assert (score(project), score(project), len(judge_server.requests)) == (2, 0, 4)
    assert ["set `server_name`" in each for each in caplog.messages] == [True]
    project.configure(judge=judge_server.settings(), evaluators=[HONEST])
    assert (score(project), len(judge_server.requests)) == (2, 4)


def test_any_history_of_settings_ends_in_the_scores_of_a_clean_run(project, judge_server):
    rng, spans = random.Random(2), sessions(8)
    query = "select session_id, turn, evaluator, evaluator_version, score from scores order by all"

    def scored(only=None):
        evaluators = [
            HONEST | {"level": rng.choice(["session", "turn"])},
            {"type": "contains", "value": rng.choice("ez")},
        ]
        judge = judge_server.settings(sample=rng.choice([0.3, 0.7, 1]))
        pipeline = project.configure(judge=judge, evaluators=rng.sample(evaluators, 2)).pipeline()
        score_days(pipeline.lake.store, [DAY], pipeline.scorer, only)

    prepared(project, spans, judge_server.settings())
    for _ in range(3):
        scored({f"s{number:03}" for number in rng.sample(range(8), 4)})
        scored()
        rows = project.sql(query)
        project.lake.store.remove(SCORES.path(DAY))
        assert (score(project), project.sql(query)) == (len(rows), rows)


@pytest.mark.parametrize(("page", "count"), [("evaluators", 3), ("judges", 5)])
def test_the_manuals_configuration_is_valid(project, page, count):
    text = (Path(__file__).parents[1] / "docs" / f"{page}.md").read_text()
    (project.folder / "evals.yaml").write_text(re.findall(r"```yaml\n(.*?)```", text, re.DOTALL)[0])
    assert len(project.pipeline().evaluator_names) == count


def test_a_later_command_opens_only_the_files_that_the_index_lacks(project, monkeypatch):
    monkeypatch.setattr(journal, "_FILES_UNTIL_INDEXED", 3)
    store, rng, opened = project.lake.store, random.Random(1), []
    keys = {name: [f"{rng.getrandbits(128):032x}" for _ in range(20)] for name in "abcde"}
    read_keys = Journal._prefixes
    monkeypatch.setattr(Journal, "_prefixes", lambda self, file: opened.append(file) or read_keys(self, file))

    def write(name, of):
        now = datetime.now(UTC)
        rows = [Paid(key, now, "s", None, "judge", "model", "yes", None, 1, 0, 0, 1, None) for key in keys[of]]
        Journal(store, VERDICTS).write_once(name, now.date(), rows)

    def command():
        opened.clear()
        (reader := Journal(store, VERDICTS)).refresh()
        reader.save_index()
        return len(opened), "".join(name for name in keys if all(len(reader.find(key)) == 1 for key in keys[name]))

    for name in "abc":
        write(name, name)
    assert [command(), command()] == [(3, "abc"), (0, "abc")]
    write("d", "d")
    write("a", "e")
    assert [command(), command()] == [(2, "bcde"), (0, "bcde")]
    store.write("_state/keys/verdicts", store.read("_state/keys/verdicts")[:-1] + b"\xff")
    assert command() == (4, "bcde")
