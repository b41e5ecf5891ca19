"""Decides which steps of a session make up each turn."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterable

from msgspec import Struct

from eval_pipeline.traces.span import LOCAL_PARENT
from eval_pipeline.traces.step import Step


class TurnSteps(Struct):
    """The steps of one turn, in start order."""

    root: Step | None  # the agent that the user addressed, when it has a span
    steps: list[Step] = []
    root_missing: bool = False

    @property
    def start_time(self) -> int:
        return (self.root or self.steps[0]).span.start_time

    @property
    def end_time(self) -> int | None:
        """None when the turn is incomplete."""
        if self.root:
            return self.root.span.end_time
        ends = [step.span.end_time for step in self.steps]
        return None if self.root_missing or None in ends else max(filter(None, ends))


def group_turns(traces: Iterable[list[Step]]) -> list[TurnSteps]:
    """The turns in start order: one for each top-level agent span, or, with no such spans, for each user message."""
    groups = sorted((group for steps in traces if steps for group in _split(steps)), key=_order)
    turns: list[TurnSteps] = []
    for group in groups:
        if turns and _continues(group, turns[-1]):
            turns[-1].steps += group.steps
        else:
            turns.append(group)
    if len(turns) > 1 and _only_tools(turns[0]):
        early = turns.pop(0)
        turns[0].steps[:0] = early.steps
    return turns


def _order(group: TurnSteps) -> tuple[int, str, str]:
    span = group.steps[0].span
    return group.start_time, span.trace_id, span.span_id


def _split(steps: list[Step]) -> list[TurnSteps]:
    tops = [step for step in steps if step.above is None]
    # Several chains whose parent is absent are the insides of one that has not arrived.
    loose_chains = len(tops) > 1 and any(
        step.chain and step.missing_parent and step.missing_parent == step.span.parent_span_id for step in tops
    )
    if loose_chains or any(map(_lost_its_orchestrator, tops)):
        return [TurnSteps(None, steps, root_missing=True)]
    if len(tops) == 1 and tops[0].kind == "agent":
        return [TurnSteps(tops[0], steps)]

    agents = [step for step in tops if step.kind == "agent"]
    _adopt_orphans(tops, agents)
    roots = [agent for agent in agents if agent.above is None]
    loose = [step for step in tops if step.above is None and step.kind != "agent"]
    headless = [step for step in loose if step.missing_parent or _needs_agent(step)]
    if not roots and not headless:
        return _split_at_user_messages(steps)

    groups = {root: TurnSteps(root) for root in roots}
    if headless:
        # The root is missing, so an agent that is cut off from above is more likely a sub-agent than a turn.
        broken = TurnSteps(None, root_missing=True)
        since = headless[0].span.start_time
        groups |= {root: broken for root in roots if root.missing_parent and root.span.start_time >= since}
        groups |= dict.fromkeys(headless, broken)
    starts = [root.span.start_time for root in roots]
    for step in loose:
        if step not in groups:  # a guard or a classifier beside the agent belongs to the nearest turn
            groups[step] = groups[
                roots[max(bisect_right(starts, step.span.start_time) - 1, 0)] if roots else headless[0]
            ]
    for step in steps:
        groups[_top(step)].steps.append(step)
    return list({id(group): group for group in groups.values()}.values())


def _top(step: Step) -> Step:
    while step.above:
        step = step.above
    return step


def _lost_its_orchestrator(step: Step) -> bool:
    if step.kind != "agent" or not step.missing_parent or not (prompts := step.dialect.orchestrator_prompts):
        return False
    # The first node of a graph gets the user's own words. Only a parent in the same process gives it away.
    if LOCAL_PARENT in step.attributes and step.missing_parent == step.span.parent_span_id:
        return True
    return any(message.text and message.text.startswith(prompts) for message in step.inputs())


def _needs_agent(step: Step) -> bool:
    return step.kind == "model" and step.dialect.traces_everything


def _adopt_orphans(tops: list[Step], agents: list[Step]) -> None:
    """Where a span between a step and its agent was lost or filtered out, the agent is the last one running."""
    waiting, running = deque(agents), list[Step]()
    for orphan in (step for step in tops if step.missing_parent):
        now = orphan.span.start_time
        while waiting and waiting[0].span.start_time <= now:
            running.append(waiting.popleft())
        running = [agent for agent in running if agent.span.end_time is None or now < agent.span.end_time]
        orphan.above = next((agent for agent in reversed(running) if _adopts(agent, orphan)), None)


def _adopts(agent: Step, orphan: Step) -> bool:
    are_siblings = agent.missing_parent == orphan.missing_parent
    return not are_siblings and (orphan.kind != "agent" or agent.span.start_time < orphan.span.start_time)


def _split_at_user_messages(steps: list[Step]) -> list[TurnSteps]:
    groups = [TurnSteps(None)]
    asked = None
    for step in steps:
        if step.kind == "model" and step.above is None and (question := _question(step)):
            # The same conversation sent again is a retry.
            if asked is not None and question != asked:
                groups.append(TurnSteps(None))
            asked = question
        groups[-1].steps.append(step)
    return groups


def _question(model: Step) -> tuple[int, str] | None:
    """The length and the last text of a model's input, if it ends with a new message from the user."""
    messages = model.inputs()
    if messages and messages[-1].role == "user" and messages[-1].text is not None and not messages[-1].results:
        return len(messages), messages[-1].text
    return None


def _only_tools(group: TurnSteps) -> bool:
    return not group.root_missing and all(step.kind == "tool" for step in group.steps)


def _continues(group: TurnSteps, previous: TurnSteps) -> bool:
    """With no agent span to hold them together, the calls of one turn can each start a trace."""
    if group.root or group.root_missing:
        return False
    if _only_tools(group):
        return True
    messages = next((step.inputs() for step in group.steps if step.kind == "model"), [])
    return previous.root is None and bool(messages and messages[-1].results)
