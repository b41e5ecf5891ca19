from pathlib import Path

import pytest

from eval_pipeline.config import load_config
from eval_pipeline.pipeline import Pipeline
from support.spans import turn

JUDGE = "judge: {model: 'openai:m', base_url: 'http://127.0.0.1:9'}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lake: x\nlookback_day: 3", "evals.yaml:2: unknown key 'lookback_day'. Did you mean 'lookback_days'?"),
        ("Lake: x", "evals.yaml:1: unknown key 'Lake'. Did you mean 'lake'?"),
        ("judge:\n  model: openai:m\n  timout: 3", "evals.yaml:3: unknown key 'timout'. Did you mean 'timeout'?"),
        ("judge:\n  modle: openai:m", "evals.yaml:2: unknown key 'modle'. Did you mean 'model'?"),
        ("judge:\n  model: gpt", "evals.yaml:2: 'model' should be openai:MODEL"),
        ("prices:\n  m:\n    input: 1\n    outptu: 2", "evals.yaml:4: unknown key 'outptu'. Did you mean 'output'?"),
        ("prices:\n  m: {input: -1, output: 2}", "evals.yaml:2: 'input' should be greater than or equal to 0."),
        ("sources:\n  a: {type: files}", "evals.yaml:2: 'path' is required."),
        ("sources:\n  ../a: {type: files, path: x}", "evals.yaml:2: '../a' should be a name of letters"),
        ("sources: traces/", "evals.yaml:1: 'sources' should be a mapping"),
        (
            "start: 01/02/2026",
            "evals.yaml:1: 'start' is wrong: '01/02/2026' is not a day: it could be 2026-01-02 or 2026-02-01",
        ),
        ("\nstart: 2026-02-30", "evals.yaml:2: 'start' is wrong: '2026-02-30' is not a day"),
        ("lake: a\nlake: b", 'evals.yaml:2: this is not valid YAML: found duplicate key "lake".'),
        ("lake: a\nevaluators: [x\n", "evals.yaml:3: this is not valid YAML"),
        ("- a", "evals.yaml:1: the configuration should be a mapping"),
        ("lake: ${NOT_SET_ANYWHERE}", "evals.yaml:1: the environment variable NOT_SET_ANYWHERE is not set."),
        ("a: " + "[" * 5000, "nested too deeply"),
        (
            "evaluators:\n  - no_tool_errors\n  - no_tool_lops",
            "evals.yaml:3: unknown evaluator 'no_tool_lops'. Did you",
        ),
        (
            "evaluators:\n  - type: contains\n    valeu: x",
            "evals.yaml:3: in 'contains', unknown key 'valeu'. Did you mean",
        ),
        ("evaluators:\n  - {type: contains, value: x, nmae: y}", "Did you mean 'name'?"),
        ("evaluators:\n  - contains", "evals.yaml:2: in 'contains', 'value' is required."),
        ("evaluators:\n  - {type: contains, value: 1.10}", "'value' should be text: put it in quotes."),
        ("evaluators:\n  - {type: contains, value: 007}", "'value' should be text: put it in quotes."),
        ("evaluators:\n  - {type: regex, pattern: '('}", "evals.yaml:2: 'pattern' is not a regular expression"),
        ("evaluators:\n  - {type: json_schema, schema: {type: thing}}", "evals.yaml:2: 'schema' is not a JSON Schema"),
        ("evaluators:\n  - {type: json_schema, schema: none.json}", "evals.yaml:2: cannot read"),
        ("evaluators:\n  - {type: no_tool_errors, turns: last}", "does not take `turns`"),
        (
            "evaluators:\n  - no_tool_errors\n  - no_tool_errors",
            "evals.yaml:3: two evaluators are named 'no_tool_errors'",
        ),
        ("evaluators:\n  - {contains: x}", "evals.yaml:2: an evaluator is a name, or a mapping with `type`"),
        ("evaluators:\n  - nowhere:check", "evals.yaml:2: there is no module 'nowhere'"),
        ("evaluators:\n  - json:loads", "evals.yaml:2: 'loads' is not an evaluator. Put @evaluator above it."),
        (
            "evaluators:\n  - broken:check",
            "importing 'broken' failed: ModuleNotFoundError: No module named 'absent' (broken.py:1)",
        ),
        (
            JUDGE + "evaluators:\n  - {type: judge, question: q, scale: {a: 0, b: 5}}",
            "evals.yaml:3: in 'judge', 'b' should",
        ),
        (JUDGE + "evaluators:\n  - {type: judge, question: q, scale: {a: 0, A: 1}}", "must differ in more than case"),
    ],
)
def test_a_wrong_configuration_is_refused_with_its_line(project, text, message):
    Path("evals.yaml").write_text(text)
    Path("broken.py").write_text("import absent")
    result = project.cli("score", project.write("a.jsonl", turn()))
    assert message in result.err
    assert (result.code, result.out, Path("lake").exists()) == (2, "", False)


def test_aliases_cannot_multiply_a_small_file(project):
    levels = "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))
    Path("evals.yaml").write_text("a0: &a0 x\n" + levels)
    assert "over the limit" in project.cli("check").err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_as_people_type_and_save_it(project, encoding):
    text = f"{JUDGE}start: 2026/3/1\nsources:\nevaluators:\n"
    text += "  - {type: judge, name: ü, question: q, scale: {no: 0, yes: 1.0, 3: 0.50}}\n"
    Path("evals.yaml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    (judge,) = Pipeline(load_config()).scorer.evaluators
    assert (str(load_config().start), judge.name, judge.scale) == ("2026-03-01", "ü", {"no": 0, "yes": 1, "3": 0.5})


def test_paths_are_relative_to_the_file_and_the_lake_option_to_the_working_folder(project):
    Path("sub").mkdir()
    Path("sub/e.yaml").write_text("lake: data")
    assert load_config("sub/e.yaml").lake_path == str(project.folder / "sub/data")
    assert load_config("sub/e.yaml", "mine").lake_path == str(project.folder / "mine")


def test_a_secret_is_needed_only_when_it_is_used(project, monkeypatch):
    project.configure(
        judge={"model": "openai:m", "base_url": "http://127.0.0.1:9", "api_key": "${JUDGE_KEY}"},
        evaluators=[{"type": "judge", "question": "Is $${THIS} kept?"}],
    )
    assert project.cli("sql", "select 1").code == 0
    assert "the environment variable JUDGE_KEY is not set" in project.cli("score", "traces").err
    monkeypatch.setenv("JUDGE_KEY", "sk-1: {x}")
    config = load_config()
    assert (config.judge.api_key.get_secret_value(), config.evaluators[0]["question"]) == (
        "sk-1: {x}",
        "Is ${THIS} kept?",
    )
    assert "sk-1" not in repr(config)
