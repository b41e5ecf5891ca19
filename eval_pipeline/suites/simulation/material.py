"""What cases are generated from: a description, the agent's prompt and tools, other cases, and production sessions."""

from dataclasses import dataclass
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import Any

from eval_pipeline.cases.case import Case
from eval_pipeline.cases.files import load_cases
from eval_pipeline.errors import InputError
from eval_pipeline.evaluators.transcript import tag
from eval_pipeline.lake import Lake
from eval_pipeline.suites.agents import agents_of, only_builds_an_agent
from eval_pipeline.suites.sampling import sample_sessions
from eval_pipeline.suites.simulation.settings import GenerateSettings
from eval_pipeline.suites.suite import Suite
from eval_pipeline.times import parse_day, today
from eval_pipeline.traces.session import AgentRun, Session
from eval_pipeline.values import to_text

_MAX_PROMPT, _MAX_TOOL, _MAX_EXAMPLE = 20_000, 1500, 1000  # characters


@dataclass(frozen=True)
class Material:
    about: str  # the description, prompts and tools, as a model is shown them
    tools: list[str]
    examples: list[str]  # likewise
    taken: list[str]  # what the examples' users say, which no new case may repeat
    json_inputs: bool
    session_ids: list[str]


def gather(suite: Suite, settings: GenerateSettings, output: Path) -> Material:
    cases = _cases(suite, settings, output)
    sessions = _sessions(suite.pipeline.lake, settings) if settings.sessions else []
    if settings.agent or (settings.agent is None and only_builds_an_agent(suite)):
        agents = agents_of(suite, cases[0] if cases and settings.like is None else None)
    else:
        latest = sorted((each for each in sessions if each.system_prompt or each.tools), key=lambda s: s.start_time)
        agents = [AgentRun(system_prompt=each.system_prompt, tools=tuple(each.tools)) for each in latest[-1:]]
    if not (settings.description or settings.topics or agents or cases or sessions):
        raise InputError("There is nothing to generate from. Give a suite, a description, topics, cases or sessions.")
    tools = {tool.name: tool for agent in agents for tool in agent.tools}
    mask = (
        suite.pipeline.lake.store.redactor.text
    )  # before anything is cut, as part of a secret would not be recognised
    about = [
        *([tag("description", settings.description)] if settings.description else []),
        *(tag("agent_prompt", mask(each.system_prompt)[:_MAX_PROMPT]) for each in agents if each.system_prompt),
        *(
            tag("tool", mask(f"{tool.description or ''} {to_text(tool.parameters)}")[:_MAX_TOOL], name=name)
            for name, tool in tools.items()
        ),
    ]
    said = [[to_text(each) for each in case.messages] for case in cases]
    said += [[turn.input for turn in session.turns if turn.input] for session in sessions]
    seen = [name for case in cases for name in case.expected_trajectory or ()]
    seen += [call.name for session in sessions for call in session.tool_calls]
    return Material(
        about="\n".join(about),
        tools=sorted(tools or set(seen)),
        examples=[tag("example", mask("\n".join(messages))[:_MAX_EXAMPLE]) for messages in said],
        taken=["\n".join(messages) for messages in said],
        json_inputs=bool(cases) and all(isinstance(case.input, dict | list) for case in cases),
        session_ids=[session.session_id for session in sessions],
    )


def _cases(suite: Suite, settings: GenerateSettings, output: Path) -> list[Case]:
    """Without the generated file itself, which the suite may list, and which would else change its own inputs."""
    given, columns, folder = settings.like, None, suite.config.folder
    if given is None:
        given, columns = suite.settings.cases, suite.settings.columns
    elif isinstance(given, str) and given in suite.config.suites:
        other = Suite.configured(suite.config, given).settings
        given, columns = other.cases, other.columns

    def is_output(each: Any) -> bool:
        return isinstance(each, str | PathLike) and (folder / Path(each).expanduser()).resolve() == output.resolve()

    if isinstance(given, list):
        given = [each for each in given if not is_output(each)] or None
    return [] if given is None or is_output(given) else load_cases(given, columns, folder)


def _sessions(lake: Lake, settings: GenerateSettings) -> list[Session]:
    last = parse_day(settings.last) if settings.last else today() - timedelta(days=1)
    first = parse_day(settings.first) if settings.first else last - timedelta(days=6)
    return sample_sessions(lake, first, last, settings.source, settings.sessions)
