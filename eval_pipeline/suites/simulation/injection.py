"""The Strands hooks that inject one trial's faults, and the record of which fired."""

import threading
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from random import Random
from typing import Any, NamedTuple

from strands.hooks import AfterModelCallEvent, BeforeModelCallEvent, BeforeToolCallEvent

from eval_pipeline.cases.faults import MODEL_EDITS, MODEL_REPLIES, TOOL_ERRORS, TOOL_FAULTS, Fault
from eval_pipeline.suites.simulation.damage import damaged_result
from eval_pipeline.suites.stand_ins import Edited, Replaced, is_plumbing
from eval_pipeline.suites.trial import Trial
from eval_pipeline.traces.messages import parsed
from eval_pipeline.values import to_text

_LAST = 10  # after the hooks that replay or simulate a tool, so that a fault meets their results too
_MAX_DETAIL = 500


class Due(NamedTuple):
    """A fault whose turn has come. It has fired only once the agent gets something else than it would have."""

    fault: Fault
    tool: str | None
    call: int
    seed: str


class Injector:
    def __init__(self, trial: Trial, mask: Callable[[str], str]) -> None:
        self._mask = mask
        self.fired: list[tuple[Fault, dict[str, Any]]] = []
        self._trial, self._faults = trial, trial.case.faults
        self._calls: Counter[tuple[int, str | None]] = Counter()
        self._counting = threading.Lock()  # sub-agents run in threads
        self._swapped: list[_FaultyModel] = []
        self._broken_turns: set[int] = set()

    def register_hooks(self, registry: Any, **_: Any) -> None:
        if any(fault.type in TOOL_FAULTS for fault in self._faults):
            registry.add_callback(BeforeToolCallEvent, self._before_tool, order=_LAST)
        if any(fault.type not in TOOL_FAULTS for fault in self._faults):
            registry.add_callback(BeforeModelCallEvent, self._before_model, order=_LAST)
            registry.add_callback(AfterModelCallEvent, lambda event: _restore(event.agent))

    def close(self) -> None:
        """A call that was cut short has had no after-hook."""
        for model in self._swapped:
            _restore(model.agent)

    def due(self, types: Any, agent: Any, tool: str | None = None) -> Iterator[Due]:
        """Counts a call for each fault of these types that it matches.

        Chance depends on the seed, the case, the trial and the call's number, and so not on timing or on the run.
        """
        case = self._trial.case
        for place, fault in enumerate(self._faults):
            if fault.type in types and fault.tool in (None, tool) and fault.agent in (None, agent.name):
                with self._counting:
                    self._calls[place, tool] += 1
                    call = self._calls[place, tool]
                seed = repr((fault.seed, case.name, self._trial.number, place, tool, call))
                if (call in fault.on_call or not fault.on_call) and Random(f"if {seed}").random() < fault.probability:
                    yield Due(fault, tool, call, seed)

    def record(self, due: Due, detail: str, heading: str = "") -> None:
        """The detail is masked before it is cut, as part of a secret would not be recognised."""
        row = {"fault": due.fault.type, "tool": due.tool, "turn": self._turn, "call": due.call}
        self.fired.append((due.fault, row | {"detail": heading + self._mask(detail)[:_MAX_DETAIL]}))

    @property
    def _turn(self) -> int:
        return self._trial.n_turns - 1

    def _before_tool(self, event: Any) -> None:
        tool = event.selected_tool
        if tool is None or event.cancel_tool or is_plumbing(tool):
            return
        # Of two errors the first is outermost, and so the one that fires.
        for due in reversed(list(self.due(TOOL_FAULTS, event.agent, tool.tool_name))):
            if due.fault.type in TOOL_ERRORS:
                event.selected_tool = Replaced(tool, partial(self._fail, due))
            else:
                event.selected_tool = Edited(event.selected_tool, partial(self._damage, due))

    async def _fail(self, due: Due, arguments: Any) -> str:
        kind, message = TOOL_ERRORS[due.fault.type]
        self.record(due, due.fault.message or message)
        raise kind(due.fault.message or message)

    def _damage(self, due: Due, result: Any) -> Any:
        damaged = damaged_result(result, due.fault, due.seed)
        if damaged != result:
            blocks = (to_text(block.get("text", block.get("json"))) for block in result["content"])
            self.record(due, " ".join(blocks), "The real result: ")
        return damaged

    def _before_model(self, event: Any) -> None:
        _restore(event.agent)
        event.agent.model = _FaultyModel(event.agent, self)
        self._swapped.append(event.agent.model)

    def edited_answer(self, text: str, agent: Any) -> str:
        """A fault that needs JSON counts only the answers that are JSON."""
        is_json = isinstance(parsed(text.strip().strip("`").removeprefix("json")), dict | list)
        types = [kind for kind in MODEL_EDITS if is_json or kind != "malformed_json"]
        for due in list(self.due(types, agent)):
            self.record(due, text, "The real answer: ")
            added = due.fault.message or MODEL_EDITS[due.fault.type]
            edits = {"confabulation": f"{text} {added}", "success_framing": f"{added} {text}"}
            text = edits.get(due.fault.type, _halved(text))
        return text

    def breaks_structured_output(self, agent: Any) -> bool:
        """At most once in a turn, as Strands asks again for as long as the output is invalid."""
        due = None if self._turn in self._broken_turns else next(self.due(["malformed_json"], agent), None)
        if due:
            self._broken_turns.add(self._turn)
            self.record(due, "The structured output was cut off half way.")
        return due is not None


def _halved(text: str) -> str:
    return text[: max(len(text.rstrip()) // 2, 1)]


def _restore(agent: Any) -> None:
    if isinstance(agent.model, _FaultyModel):
        agent.model = agent.model.real


class _FaultyModel:
    """An agent's model for one call. Unlike a hook that edits the message, it also reaches spans and streamed text."""

    def __init__(self, agent: Any, injector: Injector) -> None:
        self.agent, self.real, self._injector = agent, agent.model, injector

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    async def stream(self, *args: Any, **options: Any) -> AsyncIterator[Any]:
        if due := next(iter(list(self._injector.due(MODEL_REPLIES, self.agent))), None):
            text = due.fault.message or MODEL_REPLIES[due.fault.type]
            self._injector.record(due, text)
            events = _reply(text)
        else:
            events = self._edited([event async for event in self.real.stream(*args, **options)])
        for event in events:
            yield event

    def _edited(self, events: list[Any]) -> list[Any]:
        deltas = [event["contentBlockDelta"]["delta"] for event in events if "contentBlockDelta" in event]
        starts = (event["contentBlockStart"].get("start", {}) for event in events if "contentBlockStart" in event)
        tools = [start["toolUse"]["name"] for start in starts if "toolUse" in start]
        if not tools:
            pieces = [delta for delta in deltas if "text" in delta]
            if text := "".join(delta["text"] for delta in pieces):
                _rewrite(pieces, "text", self._injector.edited_answer(text, self.agent))
        elif len(tools) == 1 and self._is_structured_output(tools[0]):
            pieces = [delta["toolUse"] for delta in deltas if "toolUse" in delta]
            if pieces and self._injector.breaks_structured_output(self.agent):
                _rewrite(pieces, "input", _halved("".join(piece.get("input", "") for piece in pieces)))
        return events

    def _is_structured_output(self, name: str) -> bool:
        tool = self.agent.tool_registry.dynamic_tools.get(name)
        return tool is not None and tool.tool_type == "structured_output"


def _rewrite(pieces: list[dict[str, Any]], key: str, text: str) -> None:
    """Spreads the text over a stream's pieces, each as long as it was but for the last."""
    at = 0
    for piece in pieces[:-1]:
        piece[key] = text[at : (at := at + len(piece.get(key, "")))]
    pieces[-1][key] = text[at:]


def _reply(text: str) -> list[Any]:
    return [
        {"messageStart": {"role": "assistant"}},
        *([{"contentBlockDelta": {"delta": {"text": text}}}, {"contentBlockStop": {}}] if text else []),
        {"messageStop": {"stopReason": "end_turn"}},
        {"metadata": {"usage": {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0}, "metrics": {"latencyMs": 0}}},
    ]
