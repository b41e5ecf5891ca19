import csv
import io
import json

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eval_pipeline.errors import InputError
from eval_pipeline.tabular import read_csv, read_table, to_bool, to_number

ROWS = [{"name": "1", "input": 'Crème, "brûlée"; €5\nplease'}, {"name": "2"}]
KNOWN = ["name", "input"]


def saved(separator=",", above=""):
    text = io.StringIO()
    writer = csv.DictWriter(text, KNOWN, delimiter=separator)
    writer.writeheader()
    writer.writerows(ROWS)
    return above + text.getvalue()


def values(path):
    return [row.values for row in read_table(path, KNOWN).rows]


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.csv", saved(), "utf-8"),
        ("a.CSV", saved(";") + ";\r\n\r\n", "utf-8-sig"),
        ("a.csv", saved(";", "sep=;\r\n"), "cp1252"),
        ("a.txt", saved("\t"), "utf-16"),
        ("a.csv", saved(",", "Cases, as of May,\r\n,\r\n"), "utf-8"),
        ("a.csv", saved(",", "```csv\n") + "```", "utf-8"),
        ("a.jsonl", json.dumps(ROWS, indent=1), "utf-8"),
        ("a.json", json.dumps({"cases": ROWS}), "utf-8-sig"),
        ("a.json", "\n".join(map(json.dumps, ROWS)), "utf-8"),
        ("a.jsonl", "\r\n\r\n".join(map(json.dumps, ROWS)), "utf-16"),
        ("a.yaml", "".join(f"- {json.dumps(row)}\n" for row in ROWS), "utf-8"),
    ],
    ids=range(11),
)
def test_every_way_of_saving_gives_the_same_rows(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    assert values(tmp_path / name) == ROWS


def test_workbooks_and_parquet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Cases")
    for row in (["My cases"], [], [None, "name", "input"], [None, 1, ROWS[0]["input"]], [None, 2.0]):
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    assert values(tmp_path / "a.xlsx") == ROWS
    assert read_table(tmp_path / "a.xlsx", KNOWN).rows[0].location.endswith("a.xlsx:4")
    book.copy_worksheet(sheet)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match=r"a\.xlsx#Cases"):
        values(tmp_path / "a.xlsx")
    assert values(tmp_path / "a.xlsx#Cases") == ROWS
    pd.DataFrame(ROWS).to_parquet(tmp_path / "a.parquet")
    assert values(tmp_path / "a.parquet") == ROWS


@given(
    st.lists(st.tuples(*[st.text('a,;|"\t\né ', min_size=1).map(lambda text: f"x{text}x")] * 2), min_size=1),
    st.sampled_from(",;\t"),
)
def test_any_text_survives_a_csv_file(rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([KNOWN, *rows])
    found = read_csv(io.StringIO(text.getvalue()), "a.csv", KNOWN)[1]
    assert [tuple(row.values.values()) for row in found] == rows


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("a.csv", b"", "is empty"),
        ("a.csv", b'name,input\n1,"open\n2,b\n', "a.csv:2: a quoted cell"),
        ("a.csv", b"name,input\n1,a\n2,b,c\n", "a.csv:3: this row has 3 cells"),
        ("a.csv", b"name,name\n1,2\n", "two columns are named 'name'"),
        ("a.csv", b"PK\3\4\0\0\x81", "not text"),
        ("a.xlsx", b"name,input", "not a workbook"),
        ("a.parquet", b"name", "not a Parquet file"),
        ("a.jsonl", b'{"name": 1}\n{"name"', "a.jsonl:2: this is not valid JSON"),
        ("a.json", b"[1]", "record 1: this should be a mapping"),
        ("a.json", b"[" * 100_000, "nested too deeply"),
        ("a.yaml", b"- name: a\n  name: b\n", "a.yaml:2: this is not valid YAML"),
        ("a.yaml", b"&a [*a]", "nested too deeply"),
        ("a.yaml", b"- &0 [x, x]\n" + b"".join(b"- &%d [*%d, *%d]\n" % (n + 1, n, n) for n in range(40)), "limit"),
        ("a.doc", b"", "should end in"),
        ("a.csv", b"name,input\na,1\nTotal,1\n", "a.csv:3: this looks like a row of totals"),
    ],
    ids=range(15),
)
def test_bad_files_are_refused_with_the_cause(tmp_path, name, content, says):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=says):
        values(tmp_path / name)


def test_spellings():
    assert [to_bool(each) for each in ("TRUE", " Yes", "pass", 1, "No", "FAIL", 0.0, "2")] == [True] * 4 + [
        False
    ] * 3 + [None]
    assert [to_number(each) for each in ("0,5", "50%", "1e-1", "nan", "2,500", True)] == [
        0.5,
        0.5,
        0.1,
        None,
        None,
        None,
    ]


def test_full_width_text_and_a_full_stop_change_nothing():
    wide = [text.translate({code: code + 0xFEE0 for code in range(33, 127)}) for text in ("4.5", "Pass")]
    assert (to_number(wide[0]), to_bool(wide[1]), to_bool("Fail."), to_number("10²")) == (4.5, True, False, None)
