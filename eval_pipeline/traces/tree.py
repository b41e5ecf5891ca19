"""From the spans of one trace to its steps: agents, model calls and tool calls, each once and linked upwards."""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

from eval_pipeline.traces.dialects import DIALECTS
from eval_pipeline.traces.dialects.chat import CHAT_SCOPE, unfold
from eval_pipeline.traces.dialects.langfuse import summarises
from eval_pipeline.traces.dialects.logged import restore
from eval_pipeline.traces.dialects.own import OwnDialects
from eval_pipeline.traces.dialects.unseen import UNSEEN
from eval_pipeline.traces.logs import LOG_SCOPE, LOGGED, join_all
from eval_pipeline.traces.span import Span
from eval_pipeline.traces.step import TRIAL_SCOPE, Step, decode_object

_PLUMBING = frozenset().union(*(dialect.plumbing for dialect in DIALECTS))
_SCOPE, _KIND = attrgetter("scope"), attrgetter("kind")
_START_ORDER = attrgetter("start_time", "span_id")


def read_steps(spans: Sequence[Span], own: OwnDialects) -> tuple[list[Step], list[Step]]:
    """All the spans of a trace in start order, and those of them that are the agent's work."""
    scopes = set(map(_SCOPE, spans))
    if LOG_SCOPE in scopes:
        spans = join_all(spans)
    read = (lambda span: own.step(span) or _read(span)) if own.functions else _read
    by_id = {span.span_id: read(span) for span in sorted(spans, key=_START_ORDER)}
    if CHAT_SCOPE in scopes:
        chats = [step for step in by_id.values() if step.span.scope == CHAT_SCOPE]
        by_id |= {step.span.span_id: step for chat in chats for step in unfold(chat)}
    ordered = list(by_id.values())
    _demote_summaries(ordered)
    if not any(map(_KIND, ordered)) or (TRIAL_SCOPE in scopes and not any(map(_is_targets_work, ordered))):
        _guess(ordered)
    dropped = _merge_echoes(_link(by_id))
    return ordered, [step for step in ordered if step.kind and step.kind != "background" and step not in dropped]


def _read(span: Span) -> Step:
    # An ordinary span can still name the user or the version, as the plainest dialect does.
    if (span.scope, span.name) in _PLUMBING:
        return Step(span, {}, DIALECTS[-1])
    step = Step(span, decode_object(span.attributes), DIALECTS[-1])
    if LOGGED in step.attributes and span.scope != LOG_SCOPE:
        restore(step)
    for dialect in DIALECTS:
        if dialect.recognises(step):
            step.dialect = dialect
            step.kind = dialect.kind(step)
            break
    return step


def _demote_summaries(steps: list[Step]) -> None:
    """Data Prepper copies a trace's model and total usage to its root, so a web request can pass for a model call."""
    roots = [step for step in steps if step.kind == "model" and not step.span.parent_span_id]
    if roots and any(step.kind in ("agent", "chain") and step.span.parent_span_id for step in steps):
        for root in roots:
            root.kind = root.kind if "gen_ai.operation.name" in root.attributes else None


def _is_targets_work(step: Step) -> bool:
    return step.kind is not None and step.span.scope != TRIAL_SCOPE


def _guess(steps: list[Step]) -> None:
    """For a trace in which no dialect found any work."""
    for step in steps:
        if step.dialect is DIALECTS[-1] and not step.kind and (kind := UNSEEN.kind(step)):
            step.dialect, step.kind = UNSEEN, kind
    if len(steps) == 1:
        summarises(steps[0])


def _link(by_id: dict[str, Step]) -> list[Step]:
    """Sets `above` and `missing_parent`, and returns the steps with each parent before its children."""
    linked: dict[str | None, Step] = {}
    for span_id, step in by_id.items():
        if span_id in linked:
            continue
        parent_id = step.span.parent_span_id
        if parent_id in linked:
            linked[span_id] = _attach(step, linked[parent_id])
            continue
        path = {span_id: step}
        # Clocks differ between services, so a child can start before its parent. Ids can even form a loop.
        while parent_id not in linked and parent_id in by_id and parent_id not in path:
            path[parent_id] = by_id[parent_id]
            parent_id = by_id[parent_id].span.parent_span_id
        parent = linked.get(parent_id)
        while path:
            child_id, child = path.popitem()
            if parent is None:
                child.missing_parent = parent_id
            linked[child_id] = parent = _attach(child, parent)
    return list(linked.values())


def _attach(child: Step, parent: Step | None) -> Step:
    if parent:
        child.missing_parent = parent.missing_parent
        child.above = parent if parent.kind else parent.above
        if parent.kind == "background":
            child.kind = "background"
    if child.kind == "chain":
        child.chain = child.above is None or child.above.kind == "tool"
        child.kind = "agent" if child.chain else None
    return child


def _merge_echoes(top_down: list[Step]) -> set[Step]:
    """Folds nested records of one piece of work into the outermost. Returns the steps that no longer count."""
    nested: defaultdict[Step, list[Step]] = defaultdict(list)
    for step in top_down:
        if step.above and step.above.kind == step.kind:
            nested[step.above].append(step)
    if not nested:
        return set()
    replaced: dict[Step, Step | None] = {}
    for step in top_down:
        outer = step.above
        while step.above in replaced:
            step.above = replaced[step.above]
        if step.kind == "model" and _is_wrapper(step, nested):
            replaced[step] = step.above
        elif outer and step.above and _same_work(step.above, step, alone=len(nested.get(outer, ())) == 1):
            step.above.echoes += (step,)
            replaced[step] = step.above
    return set(replaced)


def _is_wrapper(step: Step, nested: dict[Step, list[Step]]) -> bool:
    """A model span around several others is a loop or a retry, whose usage is their sum."""
    inner = nested.get(step, [])
    while len(inner) == 1:
        inner = nested.get(inner[0], [])
    return any(each.count("input_tokens") is not None for each in inner)


def _same_work(outer: Step, inner: Step, alone: bool) -> bool:
    if outer.kind == inner.kind == "model":
        return True
    if outer.kind != inner.kind or not alone:
        return False
    if outer.kind == "tool":
        if outer.text("tool_name") != inner.text("tool_name"):
            return False
        for fact in ("call_id", "arguments"):
            if (first := outer.find(fact)) is not None and (second := inner.find(fact)) is not None:
                return bool(first == second)
        return True
    return outer.span.scope == TRIAL_SCOPE or outer.text("agent_name") == inner.text("agent_name")
