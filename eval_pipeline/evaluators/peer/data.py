"""Our Session and Case in the types of strands-agents-evals, and its outputs as our Score. It needs the extra."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from typing import Any

from strands_evals.evaluators import Evaluator
from strands_evals.types import evaluation, trace

from eval_pipeline.cases.case import Case
from eval_pipeline.evaluators.score import Score, error, not_applicable
from eval_pipeline.traces.session import Session, Turn


def ask(peer: Any, session: Session, case: Case | None, whole_session: bool) -> Score:
    data = _data(session, case or Case(name=session.session_id, input=session.input), whole_session)
    if type(peer).evaluate is Evaluator.evaluate:  # it has only the async method, and a loop may be running here
        with ThreadPoolExecutor(1) as thread:
            outputs = thread.submit(asyncio.run, peer.evaluate_async(data)).result()
    else:
        outputs = peer.evaluate(data)
    judged = [output for output in outputs if output.label != "not_applicable"]
    if not judged:
        return not_applicable(" | ".join(each.reason or "" for each in outputs) or "It gave no output.")
    if wrong := [output.score for output in judged if not 0 <= output.score <= 1]:  # a mean could hide it
        return error(f"'{type(peer).__name__}' gave the score {wrong[0]}, which is not from 0 to 1.")
    score, passed, reason = getattr(peer, "aggregator", Evaluator._default_aggregator)(judged)
    return Score(score, reason, judged[0].label if len(judged) == 1 else None, passed)


def _data(session: Session, case: Case, whole_session: bool) -> Any:
    used = None if session.input_tokens is None else session.input_tokens + (session.output_tokens or 0)
    # Where the AWS blueprint's graders look for measurements.
    metrics = {"latency_ms": session.duration_ms, "total_tokens": used, "estimated_cost_usd": session.cost_usd}
    state = {"metrics": {key: value for key, value in metrics.items() if value is not None}}
    agents = [(turn, run) for turn in session.turns if turn.sub_agents for run in turn.agents]
    values: dict[str, Any] = {
        "name": case.name,
        "input": case.input,
        "metadata": session.metadata | case.metadata,
        "actual_output": session.output,
        "actual_trajectory": _session(session) if whole_session else [call.name for call in session.tool_calls],
        "actual_environment_state": _states(state | _named(session.state)),
        "actual_interactions": [
            {
                "node_name": run.name or "",
                "dependencies": [] if run.parent is None else [turn.agents[run.parent].name],
                "messages": [run.output],
            }
            for turn, run in agents
        ]
        or None,
        "expected_output": case.expected_output,
        "expected_assertion": case.expected_assertion,
        "expected_trajectory": case.expected_trajectory,
        "expected_interactions": case.expected_interactions,
        "expected_environment_state": _states(_named(case.expected_state)) or None,
    }
    return evaluation.EvaluationData(**values)


def _named(state: Any) -> dict[str, Any]:
    return {} if state is None else state if isinstance(state, dict) else {"state": state}


def _states(named: dict[str, Any]) -> list[Any]:
    return [evaluation.EnvironmentState(name=str(name), state=state) for name, state in named.items()]


def _session(session: Session) -> Any:
    traces = [_trace(turn, session) for turn in session.turns if not turn.silent or turn.tool_calls]
    return trace.Session(session_id=session.session_id, traces=traces)


def _trace(turn: Turn, session: Session) -> Any:
    root = f"turn-{turn.index}"

    def info(span_id: str, parent: str | None, start: datetime, duration_ms: float | None) -> Any:
        end = start + timedelta(milliseconds=duration_ms or 0)
        ids = {"session_id": session.session_id, "trace_id": turn.trace_id, "span_id": span_id}
        return trace.SpanInfo(**ids, parent_span_id=parent, start_time=start, end_time=end)

    tools = {tool.name: tool for run in turn.agents for tool in run.tools}.values()
    spans: list[Any] = [
        trace.ToolExecutionSpan(
            span_info=info(call.span_id or f"call-{call.seq}", root, call.start_time, call.duration_ms),
            tool_call=trace.ToolCall(
                name=call.name,
                arguments=call.arguments if isinstance(call.arguments, dict) else {},
                tool_call_id=call.call_id,
            ),
            tool_result=trace.ToolResult(content=call.result or "", error=call.error, tool_call_id=call.call_id),
            agent_span_id=root,
        )
        for call in turn.tool_calls
    ]
    agent = trace.AgentInvocationSpan(
        span_info=info(root, None, turn.start_time, turn.duration_ms),
        user_prompt=turn.input or "",
        agent_response=turn.output or "",
        system_prompt=session.system_prompt,
        available_tools=[
            trace.ToolConfig(name=tool.name, description=tool.description, parameters=tool.parameters) for tool in tools
        ],
    )
    return trace.Trace(trace_id=turn.trace_id, session_id=session.session_id, spans=[*spans, agent])
