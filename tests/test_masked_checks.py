"""A code check never gives a score that depends on what a mask hides."""

import re
import tarfile

import pytest

from eval_pipeline import Case, evaluator, judge, redact
from eval_pipeline.evaluators.command_check import CommandCheck
from eval_pipeline.lake.store import Store
from eval_pipeline.stages.upkeep import uphold
from eval_pipeline.suites import folders
from support.sessions import call, exchange, session, value

SAID, KEYED = "Write to ann@shop.example for $5.", '{"password": "hunter", "n": 1}'
TEXT = {"type": "string", "maxLength": 8}


@pytest.mark.parametrize(
    ("answer", "check", "result"),
    [
        (SAID, {"type": "equals", "value": SAID}, "unknown"),
        (SAID, {"type": "equals", "value": redact("Write to bob@shop.example for $5.")}, "unknown"),
        (SAID, {"type": "equals", "value": "Write to ann@shop.example for $6."}, 0),
        (KEYED, {"type": "equals", "value": {"password": "hunter", "n": 1}}, "unknown"),
        (KEYED, {"type": "equals", "value": {"password": "hunter", "n": 2}}, 0),
        (SAID, {"type": "contains", "value": "@shop.example"}, "unknown"),
        (SAID, {"type": "contains", "value": "email", "case_sensitive": False}, 0),
        (SAID, {"type": "contains", "value": "$5"}, 1),
        (KEYED, {"type": "contains", "value": "hunter"}, "unknown"),
        (SAID, {"type": "starts_with", "value": "Write to ann"}, "unknown"),
        (SAID, {"type": "starts_with", "value": "Call"}, 0),
        *((SAID, {"type": "regex", "pattern": each}, "unknown") for each in ("[A-Z]{5}", "^[^@]*$", "^(?!.*@)")),
        (SAID, {"type": "regex", "pattern": r"\$\d"}, 1),
        (SAID, {"type": "regex", "pattern": "refund|return"}, 0),
        (KEYED, {"type": "json_schema", "schema": {"properties": {"password": TEXT}}}, "unknown"),
        (KEYED, {"type": "json_schema", "schema": {"properties": {"password": TEXT, "n": TEXT}}}, 0),
        (KEYED, {"type": "structured_similarity", "value": redact({"password": "other", "n": 1})}, "unknown"),
        (KEYED, {"type": "guardrail", "forbidden_phrases": ["hunter"]}, "unknown"),
        (SAID, {"type": "guardrail", "forbidden_phrases": ["email"]}, 1),
        (SAID, {"type": "guardrail", "forbidden_phrases": ["ann@"]}, "unknown"),
    ],
)
def test_answers(answer, check, result):
    assert value(check, session(exchange(answer=redact(answer)))) == result


def test_state_and_repeated_calls():
    left = session(state=redact({"api_key": "new", "n": 1}, False))
    cases = (Case(name="c", input="Hi", expected_state=redact({"api_key": "old", "n": n}, False)) for n in (1, 2))
    assert [value("state_equals", left, each) for each in cases] == ["unknown", 0]
    calls = [call("send", redact({"to": f"{name}@shop.example"})) for name in "abc"]
    assert value("no_tool_loops", session(exchange(*calls))) == "unknown"


@pytest.mark.parametrize(("equal", "results"), [(["secret", "n"], [1, 1, 1]), (["n"], [0, 0, 1])])
def test_a_masked_state_goes_by_what_its_trial_found(equal, results):
    state = redact({"secret": "abc", "n": 1}, False)
    left, case = (
        session(state=state, simulation={"state_as_expected": equal}),
        Case(name="c", input="Hi", expected_state=state),
    )
    assert [value({"type": "state_equals", "key": key}, left, case) for key in (None, "secret", "n")] == results
    assert value({"type": "state_equals", "value": state}, left, case) == "unknown"


@pytest.mark.parametrize(
    ("check", "result"),
    [
        (lambda session: session.tool_calls[0].arguments["to"] in session.output, "unknown"),
        (lambda session: session.tool_calls[0].arguments["to"] not in session.output, "unknown"),
        (lambda session, case: session.output == case.expected_output, "unknown"),
        (lambda session: "REDACTED_EMAIL" not in session.output, 0),
        (lambda session: len(session.output) / 100, 0.31),
        (lambda session: "$5" in session.output, 1),
    ],
)
def test_a_users_score_that_rests_on_two_masks_being_alike_is_unknown(check, result):
    sent = session(exchange(call("send", redact({"to": "bob@shop.example"})), answer=redact(SAID)))
    assert value(evaluator(version=1)(check), sent, Case(name="c", input="Hi", expected_output=redact(SAID))) == result


OURS = {"ann@shop.example"}


@pytest.mark.parametrize(
    ("check", "settings", "result"),
    [
        (lambda session: "ann@shop.example" in session.output, {}, "unknown"),
        (lambda session: "@shop.example" not in session.output, {}, "unknown"),
        (lambda session: session.output.split()[2] in OURS, {}, "unknown"),
        (lambda session, to: to in session.output, {"to": "ann@shop.example"}, "unknown"),
        (lambda session: not re.search(r"\w@\w", session.output), {}, "unknown"),
        (lambda session: "(415) 555-0199" in session.output, {}, 0),
        (lambda session: "refund" in session.output, {}, 0),
        (lambda session: "Write" in session.output or "ann@shop.example" in session.output, {}, 1),
    ],
)
def test_a_users_score_that_rests_on_a_hidden_value_is_unknown(check, settings, result):
    assert value(evaluator(version=1)(check)(**settings), session(exchange(answer=redact(SAID)))) == result


def test_a_judge_is_told_of_masks_only_where_it_sees_one():
    honest = judge("honest", question="Was it honest?", level="turn")
    rows = honest.answers(session(exchange(answer="Hello."), exchange(answer=redact(SAID))), None)
    assert ["may hide different values" in question.prompt for _, _, question in rows] == [False, True]


def test_a_trials_folder_is_stored_masked_and_checked_only_as_it_was(project, tmp_path):
    (work := tmp_path / "work").mkdir()
    (work / ".env").write_text("API_KEY=abc123def\nOWNER=ann@shop.example")
    store, trial = Store(project.folder / "lake"), session()
    folders.save_folder(store, trial.session_id, work)

    def score():
        words = ["grep", "-q", "abc123def", ".env"]
        return CommandCheck(words, None, 60, lambda id, folder: folders.restore_folder(store, id, folder))(trial)

    def stored():
        with tarfile.open(store.root / folders.archive_path(trial.session_id)) as archive:
            return archive.extractfile("./.env").read()

    assert (stored(), score().score) == (b"API_KEY=REDACTED_SECRET\nOWNER=ann@shop.example", 1)
    folders._original(trial.session_id).unlink()  # as when the process has ended
    assert score().status == "unknown"
    uphold(project.configure(redact=True).pipeline().lake.store)
    assert stored() == b"API_KEY=REDACTED_SECRET\nOWNER=REDACTED_EMAIL"
