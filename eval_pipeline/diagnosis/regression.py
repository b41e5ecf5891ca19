"""A failed session as a case that fails while the fault is there, and passes once it is gone.

Tools answer from the recording. So an agent that rightly makes another call gets no result for it, and cannot answer
well: where the fault is in a call, only the calls are checked, and otherwise the answers are.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from eval_pipeline.cases.case import Case
from eval_pipeline.cases.from_session import case_from_session, own_calls
from eval_pipeline.config import Config
from eval_pipeline.diagnosis.taxonomy import OF_THE_ENVIRONMENT
from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.privacy.redactor import Redactor
from eval_pipeline.suites.must_pass import EXPECTED_CALLS, answered, valid_calls
from eval_pipeline.traces.session import Session

Row = Mapping[str, Any]
_IN_A_CALL = ("bad_arguments", "wrong_tool", "missed_tool")
_UNMASKED = ("images", "redteam", "must_pass", "expected_trajectory", "forbidden_tools", "from_session")
_EXPECTATIONS = tuple(name for name in Case.model_fields if name.startswith(("expected_", "forbidden_", "must_")))


def why_not_replayable(session: Session) -> str | None:
    turns = [turn for turn in session.turns if not turn.silent]
    if not turns or not all(turn.input for turn in turns):
        return "The trace does not hold all that the user said."
    if not session.complete and not any(turn.error for turn in turns):
        return "The session is incomplete."
    if any(turn.images for turn in turns[1:]) or not all(image.data for image in turns[0].images):
        return "The user sent an image that the trace does not hold, or sent one after the first message."
    return None


def regression_case(session: Session, findings: Sequence[Row], problem: Row | None, known: Collection[str]) -> Case:
    """`problem` is the session's row of `cluster_sessions`, and `known` names the evaluators that a suite can run."""
    case = case_from_session(session)
    expected = _of_the_calls(session, findings, problem) or _of_the_evaluators(session, findings, known)
    # A call whose outcome was not recorded would be answered with nothing, as if that were its result.
    recorded = [call for call in case.recorded_calls or () if call.result is not None or call.error is not None]
    return case.model_copy(update={"recorded_calls": recorded, "category": "regression"} | expected)


def _of_the_calls(session: Session, findings: Sequence[Row], problem: Row | None) -> dict[str, Any]:
    roots = [*([problem] if problem else []), *(row for row in findings if row["role"] == "root")]
    made = [call.name for call in own_calls(session)]
    for root in roots:
        category, tool, right = root["category"], root["tool"], root["expected_tool"]
        # A tool is forbidden only if none of its calls may have been right.
        blamed = {row["seq"] for row in findings if row["tool"] == tool and row["seq"] is not None}
        always_wrong = not blamed or all(call.seq in blamed for call in session.tool_calls if call.name == tool)
        expected: dict[str, Any] = {}
        if category in ("wrong_tool", "missed_tool") and right and right not in made:
            expected = {"expected_trajectory": [right], "must_pass": [EXPECTED_CALLS]}
        if tool in made and (category == "forbidden_action" or (category == "wrong_tool" and always_wrong)):
            expected["forbidden_tools"] = [tool]
        if expected:
            return expected
    errors = _failed_calls(session)
    own_fault = {row["seq"] for row in findings if row["category"] in _IN_A_CALL}
    if not errors or not errors <= own_fault:
        return {}
    # Giving up on the tool is no cure. Only the first is asked for, as its right call has no result to go on from.
    refused = {row["seq"] for row in findings if row["category"] == "bad_arguments"} & errors
    if tools := [call.name for call in own_calls(session) if call.seq in refused]:
        return {"expected_trajectory": tools[:1], "must_pass": [EXPECTED_CALLS, valid_calls.name]}
    return {"must_pass": [valid_calls.name]}


def _failed_calls(session: Session) -> set[int]:
    return {call.seq for call in own_calls(session) if call.error is not None}


def _of_the_evaluators(session: Session, findings: Sequence[Row], known: Collection[str]) -> dict[str, Any]:
    """A sound agent meets the recorded errors too, and a replay has none of the tools' delays."""
    errors = _failed_calls(session)
    own = [row for row in findings if row["method"] == "code" and row["category"] != "slow"]
    own = [row for row in own if row["seq"] not in errors or row["category"] == "loop"]
    own = [row for row in own if row["category"] in _IN_A_CALL] or own
    names = [row["evaluator"] for row in own if row["evaluator"] in known and row["category"] != "crash"]
    names += ["no_tool_loops" for row in own if row["category"] == "loop" and not row["evaluator"]]
    names += [answered.name for row in own if row["category"] == "crash"]
    if names:
        return {"must_pass": list(dict.fromkeys(names))}
    for row in findings:
        if row["expectation"] and row["category"] not in OF_THE_ENVIRONMENT:
            return {"expected_assertion": row["expectation"], "must_pass": ["goal_success_rate"]}
    return {}


def as_tried(made: Case, original: Case) -> Case:
    """A trial's own case, with what was really said in place of a simulated user, and with the checks that it failed.

    Its tools run as they did in its suite, unless they were simulated: then they answer from the recording.
    """
    changes: dict[str, Any] = {"simulation": {}, "baseline_case": None, "persona": None}
    if "user" in original.simulation or len(made.turns) > len(original.turns):
        changes |= {"input": made.input, "turns": made.turns}
    if "tools" in original.simulation:
        changes["recorded_calls"] = made.recorded_calls
    if not expects_something(original):
        changes |= {name: getattr(made, name) for name in _EXPECTATIONS}
    changes["must_pass"] = list(dict.fromkeys([*original.must_pass, *made.must_pass]))
    if original.expected_trajectory is not None:
        changes["must_pass"] = list(dict.fromkeys([*changes["must_pass"], EXPECTED_CALLS]))
    return original.model_copy(update=changes)


def expects_something(case: Case) -> bool:
    own = any(
        getattr(case, name) != Case.model_fields[name].get_default(call_default_factory=True) for name in _EXPECTATIONS
    )
    return own or case.redteam is not None


def finished(case: Case, session: Session, problem: Row | None, config: Config) -> Case:
    """Named, masked, and with where it came from. The user's id is left out."""
    origin: dict[str, Any] = {"source": session.source, "start_time": session.start_time.isoformat()}
    origin |= {"agent_version": session.agent_version, "run": session.run, "problem": problem and problem["name"]}
    metadata = {key: value for key, value in (case.metadata | origin).items() if value and key != "user_id"}
    # An attack's goal was written as a test, and with its canary masked no leak could be seen.
    redactor = redactor_of(config, case.redteam.goal.canary if case.redteam else None)
    masked = redactor.value(case.model_dump(exclude_defaults=True, exclude=set(_UNMASKED)) | {"metadata": metadata})
    masked |= {name: getattr(case, name) for name in _UNMASKED}
    words = re.findall(r"[^\W_]+", re.sub(r"REDACTED_\w+", "", str(masked["input"])[:200]).lower())[:5]
    name = f"{'-'.join(words)[:40] or 'case'}-{fingerprint(session.session_id)[:8]}"
    return Case(**masked | {"name": name, "from_session": redactor.id(session.session_id)})


def redactor_of(config: Config, keep: str | None = None) -> Redactor:
    """A file of cases goes into version control, so it is masked even where the lake is not."""
    kinds = dict.fromkeys(("email", "phone", "card", "credentials"), True)
    settings = config.redact.model_copy(update=kinds | {"keep": (*config.redact.keep, *filter(None, [keep]))})
    return replace(config.policy, redact=settings).redactor


def conversation(case: Case) -> str:
    """The same for two cases in which the user says the same, and the agent took the same path."""
    said = [" ".join(str(message).casefold().split()) for message in case.messages]
    path = [(call.name, call.error is None) for call in case.recorded_calls or ()]
    return fingerprint(
        said, case.images, path, case.model_dump(include={"faults": True, "redteam": {"goal": {"name"}}})
    )
