"""Talks to a Strands Agent, Graph or Swarm."""

from collections.abc import Iterator
from typing import Any

from strands import Agent
from strands.multiagent.base import MultiAgentResult, Status
from strands.multiagent.graph import Graph
from strands.multiagent.swarm import Swarm

from eval_pipeline.images import load_image
from eval_pipeline.suites.failures import AgentFailedError, NotRunError
from eval_pipeline.suites.identity import function_identity
from eval_pipeline.suites.reply import Reply, answer_text
from eval_pipeline.suites.threads import call
from eval_pipeline.suites.trial import Trial
from eval_pipeline.values import to_text


async def ask(agent: Any, message: Any, trial: Trial) -> Reply:
    result = await agent.invoke_async(_prompt(message, [] if trial.history else await _pictures(trial.case.images)))
    while isinstance(result, MultiAgentResult):
        # A swarm keeps a node's exception to itself, and so hides an outage.
        for node in result.results.values():
            if isinstance(node.result, Exception) and result.status is Status.FAILED:
                raise node.result
        if result.status is Status.FAILED or not result.results:
            raise AgentFailedError(f"The {type(agent).__name__} stopped before it finished, as at one of its limits.")
        order = getattr(result, "execution_order", None) or getattr(result, "node_history", None)
        result = result.results[order[-1].node_id if order else next(reversed(result.results))].result
    return Reply(answer_text(result), traced=True)


def beyond_hooks(agent: Any, any_nodes: bool = False) -> str | None:
    """The type of a part whose tools no hook reaches, such as a remote agent or a node of one's own making."""
    if isinstance(agent, Graph | Swarm):
        nodes = () if any_nodes else agent.nodes.values()
        return next(filter(None, (beyond_hooks(node.executor) for node in nodes)), None)
    return None if isinstance(agent, Agent) else type(agent).__name__


def _prompt(message: Any, pictures: list[Any]) -> Any:
    """A list of content blocks or of messages goes as it is."""
    if isinstance(message, list) and message and all(isinstance(each, dict) for each in message):
        if all("role" in each for each in message):
            return [each | {"content": _blocks(each["content"])} for each in message]
        if all(each.keys() & {"text", "image", "document", "video"} and len(each) == 1 for each in message):
            return message
    return [{"text": to_text(message)}, *pictures] if pictures else to_text(message)


async def _pictures(images: list[str]) -> list[Any]:
    try:
        loaded = [await call(load_image, each) for each in images]
    except ValueError as error:
        raise NotRunError(f"The case could not be sent: {error}.") from None
    return [{"image": {"format": kind.partition("/")[2], "source": {"bytes": data}}} for data, kind in loaded]


def _blocks(content: Any) -> Any:
    return [{"text": content}] if isinstance(content, str) else content


class Reusable:
    """An agent that is given as an object. It cannot be copied, so it is put back as it was for each conversation."""

    def __init__(self, agent: Any) -> None:
        self._agent = agent
        self._snapshots = [(each, each.take_snapshot(preset="session")) for each in _agents_in(agent)]

    def identity(self) -> object:
        return [
            (each.name, each.system_prompt, each.tool_registry.get_all_tool_specs(), _tool_code(each), _model(each))
            for each, _ in self._snapshots
        ]

    def fresh(self) -> Any:
        for agent, snapshot in self._snapshots:
            agent.load_snapshot(snapshot)
        return self._agent


def _tool_code(agent: Agent) -> object:
    return [function_identity(each) for each in agent.tool_registry.registry.values() if hasattr(each, "__wrapped__")]


def _model(agent: Agent) -> object:
    config = agent.model.get_config()
    names = ("model_id", "params", "temperature", "top_p", "max_tokens")
    return to_text([config.get(name) for name in names]) if isinstance(config, dict) else None


def _agents_in(value: Any) -> Iterator[Agent]:
    if isinstance(value, Agent):
        yield value
    for node in getattr(value, "nodes", {}).values():
        yield from _agents_in(node.executor)
