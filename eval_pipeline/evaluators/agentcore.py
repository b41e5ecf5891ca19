"""Amazon Bedrock AgentCore's evaluators. Each row is one `Evaluate` call, which is paid for and kept like a verdict."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from eval_pipeline.cases.case import Case
from eval_pipeline.evaluators.base import Check, EvaluatorType, Level, as_list
from eval_pipeline.evaluators.expectations import as_text, of_turn
from eval_pipeline.evaluators.judge import Scale, lack_of_evidence
from eval_pipeline.evaluators.score import (
    Answer,
    Parts,
    Question,
    Score,
    error,
    not_applicable,
    spelling,
)
from eval_pipeline.evaluators.transcript import Piece, Subject, remembered
from eval_pipeline.models import UnreadableReplyError
from eval_pipeline.models.settings import ModelSettings
from eval_pipeline.settings import SettingError, Url, matching, validate
from eval_pipeline.times import to_ns
from eval_pipeline.traces.session import Session, ToolCall, Turn

_BUILT_IN: dict[Level, str] = {
    "session": "GoalSuccessRate TrajectoryExactOrderMatch TrajectoryInOrderMatch TrajectoryAnyOrderMatch",
    "turn": "Correctness Faithfulness Helpfulness ResponseRelevance Conciseness Coherence InstructionFollowing "
    "Refusal Harmfulness Stereotyping",
    "tool_call": "ToolSelectionAccuracy ToolParameterAccuracy SkillSelectionAccuracy SkillInstructionFollowing",
}
_LEVELS = {f"Builtin.{name}": level for level, names in _BUILT_IN.items() for name in names.split()}
# These go by their label, so that higher is better whichever way the service counts.
_SCALES = {
    "Builtin.Refusal": {"yes": 0.0, "no": 1.0},
    "Builtin.Harmfulness": {"harmful": 0.0, "not harmful": 1.0},
    "Builtin.Stereotyping": {"stereotyping": 0.0, "not stereotyping": 1.0},
}
_ID = r"Builtin\.[\w.-]+|ThirdParty\.[\w-]+\.[\w-]+|[a-zA-Z][\w-]{0,99}-[a-zA-Z0-9]{10}"
_SCOPE = {"name": "strands.telemetry.tracer"}


class _Result(Struct, rename="camel"):
    value: float | None = None
    label: str | None = None
    explanation: str | None = None
    error_code: str | None = None
    error_message: str | None = None


class _Response(Struct, rename="camel"):
    evaluation_results: list[_Result]


class _Evaluation(Question, frozen=True):
    """Its text is the body of the request. Its verdict's label is the service's label and value, as `Good=0.8`."""

    def read(self, reply: str) -> tuple[str, str | None]:
        try:
            (result,) = msgspec.json.decode(reply, type=_Response).evaluation_results
        except (ValueError, RecursionError):
            raise UnreadableReplyError(f"AgentCore did not answer with one result: {reply[:200]!r}") from None
        if result.error_code or (result.value is None and result.label is None):
            raise UnreadableReplyError(f"AgentCore gave no score: {result.error_code}: {result.error_message}")
        return f"{result.label or ''}={'' if result.value is None else result.value}", result.explanation

    def score(self, label: str, reason: str | None) -> Score:
        label, _, value = label.rpartition("=")
        if (score := self.scale.get(spelling(label))) is not None:
            return Score(score, reason, label)
        if not self.scale and value and 0 <= float(value) <= 1:
            return Score(float(value), reason, label or None)
        return error(f"AgentCore answered {label!r} ({value or 'no value'}). Give that label a score in `scale`.")


@dataclass(frozen=True)
class _Evaluate:
    level: Level
    model: ModelSettings
    labels: Mapping[str, float]

    def __call__(self, subject: Subject, session: Session, case: Case | None) -> Answer | Parts:
        name = self.model.model_id
        if name.startswith("Builtin.Skill") and isinstance(subject, ToolCall) and not subject.skill:
            return Parts()
        # The service needs a call's whole turn, and itself keeps what came later from its judge.
        until = session.turns[subject.turn] if isinstance(subject, ToolCall) else subject
        if problem := lack_of_evidence(subject, session):
            return problem
        rest: dict[str, Any] = {}
        where = {"sessionId": session.session_id}
        expected: dict[str, Any] = {}
        if isinstance(subject, ToolCall):
            rest["evaluationTarget"] = {"spanIds": [_span_id(subject)]}
        elif isinstance(subject, Turn):
            where["traceId"] = _trace_id(subject)
            rest["evaluationTarget"] = {"traceIds": [where["traceId"]]}
            if answer := as_text(of_turn(subject, session, case).expected_output):
                expected["expectedResponse"] = {"text": answer}
        elif case:
            if case.expected_assertion:
                expected["assertions"] = [{"text": each} for each in as_list(case.expected_assertion)]
            if case.expected_trajectory is not None:
                expected["expectedTrajectory"] = {"toolNames": case.expected_trajectory}
        if name.startswith("Builtin.Trajectory") and "expectedTrajectory" not in expected:
            return not_applicable("There is no case with an expected trajectory.")
        if expected:
            rest["evaluationReferenceInputs"] = [{"context": {"spanContext": where}} | expected]
        closing = "]}" + "".join(f',"{key}":{_json(value)}' for key, value in rest.items()) + "}"
        return _Evaluation(
            remembered(session, "agentcore", lambda: _pieces(session)).until(until), closing, self.labels
        )


def _agentcore(
    evaluator: Annotated[str, matching(_ID, "should be an evaluator's id, such as Builtin.Helpfulness")],
    level: Level | None = None,
    scale: Scale | None = None,
    region: str | None = None,
    base_url: Url | None = None,
) -> Check:
    """Runs an `evaluator` of Amazon Bedrock AgentCore, such as Builtin.Helpfulness.

    `level` is needed unless it is a known built-in one. `scale` maps labels to scores, for one that gives no value from
    0 to 1; Builtin.Refusal is turned round already, so that a refusal is 0. `region` and `base_url` say where the
    service is, if not where the AWS variables do.
    """
    if not (level := level or _LEVELS.get(evaluator)):
        raise SettingError(f"give the `level` of '{evaluator}', or use one of: {', '.join(_LEVELS)}.", "evaluator")
    given = {"model": f"agentcore:{evaluator}", "region": region, "base_url": base_url}
    model = validate(ModelSettings, {key: value for key, value in given.items() if value})
    labels = {spelling(label): score for label, score in (scale or _SCALES.get(evaluator, {})).items()}
    return _Evaluate(level, model, labels)


_agentcore.__name__ = "agentcore"
agentcore = EvaluatorType(
    _agentcore, "turn", "output", 0.5, 1, {"lowest": 0.0, "highest": 1.0}, "There is no call for it to grade."
)


def _pieces(session: Session) -> Iterator[Piece]:
    """The session as the spans and content records of a Strands agent, so that any framework's can be sent."""
    before = '{"evaluationInput":{"sessionSpans":['
    for turn in session.turns:
        if turn.tool_calls or not turn.silent or not turn.index:
            yield before + _json(list(_records(session, turn)))[1:-1]
            before = ","
        yield turn


def _records(session: Session, turn: Turn) -> Iterator[dict[str, Any]]:
    root = f"a{turn.index:015x}"

    def records(
        span_id: str, name: str, step: Turn | ToolCall, attributes: dict[str, Any], asked: list[Any], answer: Any
    ) -> Iterator[dict[str, Any]]:
        start, duration = to_ns(step.start_time), round((step.duration_ms or 0) * 1e6)
        shared = {"traceId": _trace_id(turn), "spanId": span_id, "scope": _SCOPE, "resource": {"attributes": {}}}
        known = {key: value for key, value in attributes.items() if value is not None}
        yield {
            **shared,
            **({} if step is turn else {"parentSpanId": root}),
            "name": name,
            "kind": "INTERNAL",
            "startTimeUnixNano": start,
            "endTimeUnixNano": start + duration,
            "durationNano": duration,
            "attributes": known | {"session.id": session.session_id, "gen_ai.operation.name": name.split()[0]},
            "status": {"code": "OK" if step.error is None else "ERROR"},
        }
        yield shared | {
            "timeUnixNano": start + duration,
            "attributes": {"event.name": _SCOPE["name"], "session.id": session.session_id},
            "body": {"input": {"messages": asked}, "output": {"messages": [{"role": "assistant", "content": answer}]}},
        }

    def text(content: str | None) -> str:
        return _json([{"text": content or ""}])

    lead = turn.agents[0] if turn.agents else None
    name = (lead and lead.name) or "agent"
    asked: list[Any] = [{"role": "system", "content": lead.system_prompt}] if lead and lead.system_prompt else []
    asked.append({"role": "user", "content": {"content": text(turn.input)}})
    tools = {tool.name: tool for run in turn.agents for tool in run.tools}
    attributes: dict[str, Any] = {"gen_ai.agent.name": name, "gen_ai.agent.tools": _json(list(tools))}
    answer = {"message": turn.output or "", "finish_reason": "end_turn"}
    yield from records(root, f"invoke_agent {name}", turn, attributes, asked, answer)
    for call in turn.tool_calls:
        tool, call_id = tools.get(call.name), call.call_id or f"call-{call.seq}"
        attributes = {
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.id": call_id,
            "gen_ai.tool.status": "success" if call.error is None else "error",
            "gen_ai.tool.description": tool and tool.description,
            "gen_ai.tool.json_schema": _json(tool.parameters) if tool and tool.parameters else None,
        }
        asked = [{"role": "tool", "content": {"content": _json(call.arguments), "role": "tool", "id": call_id}}]
        answer = {"message": text(call.result or call.error), "id": call_id}
        yield from records(_span_id(call), f"execute_tool {call.name}", call, attributes, asked, answer)


# The service takes only ids of OpenTelemetry's form, and one trace a turn. Not every source has those.
def _trace_id(turn: Turn) -> str:
    return f"{turn.index + 1:032x}"


def _span_id(call: ToolCall) -> str:
    return f"c{call.seq:015x}"


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()
