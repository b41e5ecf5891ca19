"""Builds one Turn from its steps."""

from collections.abc import Mapping

from eval_pipeline.prices import Price
from eval_pipeline.times import to_datetime
from eval_pipeline.traces.grouping import TurnSteps
from eval_pipeline.traces.messages import Message
from eval_pipeline.traces.session import AgentRun, ModelCall, Turn, known_sum, whole_sum
from eval_pipeline.traces.step import Step
from eval_pipeline.traces.tool_calls import read_tool_calls, read_tool_definitions


def build_turn(index: int, group: TurnSteps, prices: Mapping[str, Price]) -> Turn:
    root, steps = group.root, group.steps
    agents = [root, *(step for step in steps if step.kind == "agent" and step is not root)]
    places = {agent: place for place, agent in enumerate(agents)}

    def run_of(step: Step) -> int:
        above = step.above
        while above and above.kind != "agent":
            above = above.above
        return places.get(above, 0)

    work: list[list[Step]] = [[] for _ in agents]
    for step in steps:
        if step is not root:
            work[run_of(step)].append(step)
    runs = [_agent_run(agent, own) for agent, own in zip(agents, work, strict=True)]
    for agent, run in zip(agents, runs, strict=True):
        if agent and agent is not root:
            run.parent = run_of(agent)
    # A graph or a workflow speaks through the agents directly below it. Deepest first, so that it passes upwards.
    for agent, run, own in reversed(list(zip(agents, runs, work, strict=True))):
        if inner := [runs[places[step]] for step in own if step.kind == "agent" and step.above is agent]:
            run.input = inner[0].input if run.input is None else run.input
            run.output = inner[-1].output if run.output is None and not run.error else run.output

    models = [step for step in steps if step.kind == "model"]
    tool_calls = read_tool_calls([step for step in steps if step.kind == "tool"], models, run_of)
    for call in tool_calls:
        call.turn, call.agent = index, runs[call.agent_run].name
    outermost = [root] if root else steps
    ends = [step.span.end_time for step in outermost]
    complete = not group.root_missing and None not in ends
    duration_ms = (max(filter(None, ends)) - group.start_time) / 1e6 if complete else None
    turn = Turn(
        index=index,
        trace_id=outermost[0].span.trace_id,
        start_time=to_datetime(group.start_time),
        input=runs[0].input,
        output=runs[0].output if complete else None,
        error=runs[0].error if complete else None,
        complete=complete,
        duration_ms=duration_ms if duration_ms is None or duration_ms >= 0 else None,
        agents=runs,
        tool_calls=tool_calls,
        model_calls=[_model_call(step, runs[run_of(step)].name, prices) for step in models],
    )
    _add_usage(turn, root, prices)
    return turn


def _agent_run(agent: Step | None, own: list[Step]) -> AgentRun:
    """What the agent's own span leaves out is taken from its first and last model calls."""
    # A model that a tool calls for its own ends is not the agent speaking.
    models = [step for step in own if step.kind == "model" and (step.above is agent or not (agent or step.above))]
    first = [*filter(None, [agent]), *models[:1]]
    run = AgentRun(
        name=agent.text("agent_name") if agent else None,
        span_id=agent.span.span_id if agent else None,
        system_prompt=next(filter(None, (step.text("system_prompt") for step in first)), None),
        tools=read_tool_definitions(first, [step for step in own if step.kind == "tool"]),
        input=next((text for step in first if (text := _user_text(step.inputs())) is not None), None),
        output=_answer(agent.outputs()) if agent else None,
        error=agent.error if agent else models[-1].error if models else None,
    )
    if run.output is None and run.error is None and models:
        outputs = models[-1].outputs()
        # Words that come with a request for a tool announce work; they are not the answer.
        run.output = None if any(message.requests for message in outputs) else _answer(outputs)
    return run


def _user_text(messages: list[Message]) -> str | None:
    """The user's latest words: the last unbroken run of user messages. What comes before is history."""
    texts: list[str] = []
    for message in reversed(messages):
        if message.role == "user" and message.text is not None and not message.results:
            texts.append(message.text)
        elif texts:
            break
    return "\n".join(reversed(texts)) if texts else None


def _answer(messages: list[Message]) -> str | None:
    return next((m.text for m in reversed(messages) if m.role not in ("user", "tool") and m.text is not None), None)


def _model_call(step: Step, agent: str | None, prices: Mapping[str, Price]) -> ModelCall:
    call = ModelCall(
        start_time=to_datetime(step.span.start_time),
        model=step.text("model"),
        input_tokens=step.count("input_tokens"),
        cached_input_tokens=step.count("cached_input_tokens"),
        cache_write_tokens=step.count("cache_write_tokens"),
        output_tokens=step.count("output_tokens"),
        cost_usd=step.number("cost"),
        duration_ms=step.duration_ms,
        time_to_first_token_ms=step.number("time_to_first_token_ms"),
        error=step.error,
        agent=agent,
        span_id=step.span.span_id,
    )
    if call.cost_usd is None and prices and call.input_tokens is not None and call.output_tokens is not None:
        price = prices.get(call.model or "") or next(filter(None, map(prices.get, step.texts("model"))), None)
        if price:
            call.cost_usd = price.cost(
                call.input_tokens, call.output_tokens, call.cached_input_tokens or 0, call.cache_write_tokens or 0
            )
    return call


def _add_usage(turn: Turn, root: Step | None, prices: Mapping[str, Price]) -> None:
    """Sums the model calls. An agent span only repeats their total, so it counts where they say nothing."""
    calls = turn.model_calls
    own_total = root if root and root.dialect.agent_usage_is_per_turn else None
    if own_total and all(call.input_tokens is None for call in calls):
        calls = [_model_call(own_total, None, prices)]
    turn.input_tokens = known_sum(call.input_tokens for call in calls)
    turn.output_tokens = known_sum(call.output_tokens for call in calls)
    # A call that failed before using a token costs nothing; any other with no price makes the total unknown.
    costs = [0.0 if call.error and not (call.input_tokens or call.cost_usd) else call.cost_usd for call in calls]
    turn.cost_usd = whole_sum(costs)
    if own_total and (stated := own_total.number("cost")) is not None:
        turn.cost_usd = stated
