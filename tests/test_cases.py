"""Reading cases."""

import csv
import io
import json
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eval_pipeline import Case, InputError, load_cases
from eval_pipeline.values import to_json

pytestmark = pytest.mark.usefixtures("project")
CLEAN = [
    Case(
        name="7",
        input="Größe, bitte?",
        expected_output="007",
        expected_trajectory=["find", "tell"],
        metadata={"owner": "a"},
    ),
    Case(name="b", input='Say "hi"\ntwice', forbidden_tools=["pay"], category="safety"),
]
HEADER = ["ID", "Query", "Ground Truth", "Expected Tools", "must not call", "Category", "owner"]
CELLS = [
    ["7", "Größe, bitte?", "007", "find, tell", "", "", "a"],
    ["b", 'Say "hi"\ntwice', "", "", "pay", "safety", ""],
]


def load(name, content, **columns):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_cases(name, columns)


def as_csv(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.csv", as_csv([HEADER, *CELLS], lineterminator="\n")),
        (
            "excel.csv",
            as_csv([["Release cases"], [], HEADER, CELLS[0], [""] * 7, CELLS[1]], delimiter=";").encode("cp1252"),
        ),
        ("bom.csv", as_csv([HEADER, *CELLS]).encode("utf-8-sig")),
        ("unicode.txt", as_csv([HEADER, *CELLS], delimiter="\t").encode("utf-16")),
        ("a.json", json.dumps({"cases": [case.model_dump(exclude_defaults=True) for case in CLEAN]})),
        ("a.jsonl", "\n".join(case.model_dump_json() for case in CLEAN)),
        (
            "a.yaml",
            "- {id: 7, prompt: 'Größe, bitte?', expected: '007', expected_tools: [find, tell], owner: a}\n"
            '- {name: b, input: "Say \\"hi\\"\\ntwice", forbidden_tools: pay, category: safety}',
        ),
    ],
)
def test_every_way_to_save_cases_gives_the_same(name, content):
    assert load(name, content) == CLEAN


def test_cases_from_python():
    Path("mine.py").write_text("def cases():\n    yield {'name': 'x', 'input': 'y'}")
    assert load_cases("mine:cases") == [Case(name="x", input="y")]
    assert load_cases([CLEAN[0], CLEAN[1].model_dump()]) == CLEAN
    assert load_cases(pd.DataFrame(CELLS, columns=HEADER).replace("", None)) == CLEAN


def test_columns_name_the_fields_and_win_over_the_usual_names():
    (case,) = load("a.csv", "Frage,query,Antwort\nwo?,select 1,hier", input="frage", expected_output="Antwort")
    assert (case.input, case.expected_output, case.metadata) == ("wo?", "hier", {"query": "select 1"})


def test_a_case_with_no_name_keeps_one_when_rows_are_added():
    before, after = load("a.csv", "query\nWhere is it?"), load("b.csv", "query\nWhere is it!\nWhere is it?")
    assert before[0] == after[1]
    assert before[0].name.startswith("where-is-it-")


def test_cells_as_people_type_them():
    found = load("a.csv", "input,category,expected_tools\na,happy_path,None\nb,Happy Path,n/a\nc,happy_path,x -> y")
    assert [(case.category, case.expected_trajectory) for case in found] == [
        ("happy_path", each) for each in ([], None, ["x", "y"])
    ]


def test_turns_with_and_without_an_input():
    first, second = load(
        "a.yaml", "- {name: a, input: one, turns: [two]}\n- {name: b, turns: [{input: one, expected_output: '1'}, two]}"
    )
    assert first.messages == second.messages == ["one", "two"]
    assert [second.of_turn(turn).expected_output for turn in range(3)] == ["1", None, None]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "name,input\nx,1\ny,2\nx,3", "Two cases are named 'x': a.csv:2 and a.csv:4"),
        ("a.csv", "name,text\nx,1", "no column 'input' .* Its columns are: name, text"),
        ("a.csv", "name,input\nx,", "a.csv:2: this case has no input"),
        ("a.csv", "name,input\n", "There are no cases in a.csv"),
        ("a.csv", "input,expected_arguments\nx,{oops", "a.csv:2: 'expected_arguments' should be a mapping"),
        (
            "a.yaml",
            "- input: x\n- {input: y, expected_ouput: z}",
            "a.yaml:2: unknown key 'expected_ouput'. Did you mean",
        ),
        ("a.yaml", "- {input: x, files: {../up: text}}", "inside the trial's folder"),
        ("a.yaml", "- {input: x, reference: {files: {/etc/x: text}}}", "inside the trial's folder"),
        ("a.yaml", "- {turns: [{say: x}]}", "a.yaml:1: this case's conversation"),
    ],
)
def test_wrong_cases_are_refused_with_their_place(name, content, message):
    with pytest.raises(InputError, match=message):
        load(name, content)


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["input", "name", "state", "user_content", "turn_2_query"]), inner, max_size=2
        )
    ),
    max_leaves=4,
)


@settings(max_examples=40)
@given(st.dictionaries(st.sampled_from(list(Case.model_fields)), _JSON, max_size=2))
def test_any_record_is_a_case_or_a_clear_refusal(fields):
    with suppress(InputError):
        (case,) = load_cases([{"input": "x"} | fields])
        assert Case.model_validate_json(to_json(case.model_dump(exclude_defaults=True))).name == case.name


def test_the_public_case_files_load(corpus):
    expected = json.loads((corpus / "expected.json").read_text())["cases"]
    found = {path.name: load_cases(path) for path in (corpus / "cases").iterdir()}
    assert {name: len(cases) for name, cases in found.items()} == {
        name: expected[f"cases/{name}"]["cases"] for name in found
    }
    (helm,) = found["adk-evalset-helm.json"]
    assert (helm.input, helm.expected_trajectory) == ("list all Helm releases", ["helm_list_releases"])
    refined = next(case for case in found["aws-sample-eval_config.yaml"] if case.name == "mt_001")
    assert (len(refined.messages), refined.layers) == (3, ["tool_use", "reasoning", "output"])
    assert refined.of_turn(2).expected_arguments["search_vehicles"]["body_type"] == "estate"
    assert found["tool-calling-cases.json"][1].forbidden_tools == ["*"]
    assert all(case.expected_output for case in found["rag-golden.csv"] + found["strands-experiment-cities.json"])
    assert all(case.expected_assertion for case in found["qa-search-cases.jsonl"])
