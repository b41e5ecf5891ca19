"""A Session as a judge reads it.

The text only grows: what the judge of an earlier turn or call sees is the start of what a later one sees, so a
provider's prefix cache serves them all. Text from the trace is escaped, and cannot close or open a tag.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from html import escape

import msgspec

from eval_pipeline.traces.session import AgentRun, Session, ToolCall, ToolDefinition, Turn


def render(session: Session, until: Turn | ToolCall | None = None) -> str:
    """The transcript up to the end of a turn, or up to the moment a call was made, with nothing that came after."""
    lines = []
    for line, reached in _lines(session):
        lines.append(line)
        if until is not None and reached is until:
            break
    return "\n".join(lines)


def _tag(name: str, text: str | None, /, **attributes: object) -> str:
    shown = "".join(f' {key}="{escape(str(value))}"' for key, value in attributes.items() if value is not None)
    return f"<{name}{shown}/>" if text is None else f"<{name}{shown}>{escape(text, quote=False)}</{name}>"


def _json(value: object) -> str | None:
    return None if value is None else msgspec.json.encode(value).decode()


def _lines(session: Session) -> Iterator[tuple[str, Turn | ToolCall | None]]:
    told: dict[tuple[str | None, ...], object] = {}  # what the judge already knows of each agent

    def news(about: tuple[str | None, ...], value: object) -> bool:
        changed = value is not None and told.get(about) != value
        if changed:
            told[about] = value
        return changed

    def definition(run: AgentRun, tool: ToolDefinition) -> Iterator[tuple[str, None]]:
        if (tool.description or tool.parameters) and news((run.name, "tool", tool.name), tool):
            text = "\n".join(filter(None, [tool.description, _json(tool.parameters)]))
            yield _tag("tool_definition", text, name=tool.name, agent=run.name), None

    def introduction(run: AgentRun) -> Iterator[tuple[str, None]]:
        if news((run.name, "prompt"), run.system_prompt):
            yield _tag("system_prompt", run.system_prompt, agent=run.name), None
        if run.tools and news((run.name, "tools"), names := ", ".join(tool.name for tool in run.tools)):
            yield _tag("available_tools", names, agent=run.name), None
        # Some traces describe only the tools that were called. Showing those first would give the choice away.
        if all(tool.description for tool in run.tools):
            for tool in run.tools:
                yield from definition(run, tool)

    for turn in session.turns:
        yield from introduction(turn.agents[0]) if turn.agents else ()
        yield f'<turn number="{turn.index}">', None
        yield _tag("user", turn.input), None
        introduced = {0}
        for call, finished in _in_time_order(turn.tool_calls):
            if finished:
                text = call.result if call.result is not None else call.error
                yield _tag("tool_result" if call.error is None else "tool_error", text, call=call.seq), None
                continue
            if call.agent_run < len(turn.agents):
                run = turn.agents[call.agent_run]
                if call.agent_run not in introduced:
                    introduced.add(call.agent_run)
                    yield from introduction(run)
                    yield _tag("sub_agent_task", run.input, agent=run.name), None
                for tool in run.tools:
                    yield from definition(run, tool) if tool.name == call.name else ()
            yield _tag("tool_call", _json(call.arguments), call=call.seq, name=call.name, agent=call.agent), call
        if turn.error:
            yield _tag("agent_error", turn.error), None
        yield _tag("answer", turn.output), None
        yield "</turn>", turn


def _in_time_order(calls: list[ToolCall]) -> list[tuple[ToolCall, bool]]:
    """Each call's start and end, so that the result of a call still running is not shown before a later call."""
    events: list[tuple[datetime, int, int, bool]] = []
    for place, call in enumerate(calls):
        end = call.start_time + timedelta(milliseconds=call.duration_ms or 0)
        # At one instant: earlier calls end, then calls start, then those that took no time end.
        events += [(call.start_time, 1, place, False), (end, 0 if end > call.start_time else 2, place, True)]
    return [(calls[place], finished) for _, _, place, finished in sorted(events)]
