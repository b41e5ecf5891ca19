"""The Trial: one attempt at one case, as its target, its set-up and whatever drives the conversation see it."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eval_pipeline.cases.case import Case
from eval_pipeline.errors import InputError
from eval_pipeline.evaluators.json_values import as_json, difference
from eval_pipeline.lake.tables import Table
from eval_pipeline.retry import TransientError
from eval_pipeline.scratch import temporary_folder
from eval_pipeline.suites import recording
from eval_pipeline.suites.failures import ONLY_PYTHON, AgentFailedError, NotRunError, classify
from eval_pipeline.suites.folders import write_files
from eval_pipeline.suites.reply import Reply
from eval_pipeline.suites.turn_spans import Exchange, turn_spans
from eval_pipeline.traces.mapper import map_session
from eval_pipeline.traces.session import CASE, RUN, SIMULATION, STATE, TRIAL, Session
from eval_pipeline.traces.span import Span
from eval_pipeline.values import to_json

if TYPE_CHECKING:
    from eval_pipeline.prices import Price
    from eval_pipeline.suites.replay import Recorded
    from eval_pipeline.suites.simulation.tools import TrialTools
    from eval_pipeline.suites.simulation.user import SimulatedUser
    from eval_pipeline.suites.targets.base import Target

Driver = Callable[["Trial"], Awaitable[None]]


@dataclass
class Conversation:
    """What a fresh target starts without."""

    id: str
    history: list[dict[str, Any]] = field(default_factory=list)  # the earlier messages, with `role` and `content`
    agent: Any = None  # what the target's function returned to talk to, if anything
    used: bool = False


async def follow_script(trial: "Trial") -> None:
    """The usual driver: says what the case says."""
    for message in trial.case.messages:
        await trial.send(message)


class Trial:
    """One attempt at one case, as a target, its set-up, its tools and a driver see it.

    It has its `case`, `run`, `number` and `session_id`; `state`, a dictionary of its own; and, where the suite has
    them, its simulated `user` and its `recorded` calls.
    """

    def __init__(self, target: "Target", case: Case, run: str, number: int, timeout: float) -> None:
        self.case, self.run, self.number = case, run, number
        self.session_id = _new_id()
        self.state: dict[str, Any] = {}  # this trial's alone; it is the final state unless the target gives another
        self.driver: Driver = follow_script
        self.hooks: Any = None  # a Strands HookRegistry, once there is a hook
        self.strands_only = False  # no message may go to an agent whose tools the hooks would not reach
        self.any_nodes = False  # but a graph may have such nodes, as it is stopped before they start
        self.recorded: Recorded | None = None  # the case's recorded calls, if it has any
        self.user: SimulatedUser | None = None  # if the suite has `simulated_user`
        self.tools: TrialTools | None = None  # what answers for its simulated tools
        self.simulation: dict[str, Any] = {}  # becomes the session's
        self.rows: dict[str, list[dict[str, Any]]] = {}
        self.conversation = Conversation(self.session_id)
        self.seconds = 0.0  # spent waiting for the target
        self.first_token_ms: float | None = None
        self.failure: Exception | None = None  # why `send` raised, whatever the driver made of it
        self.outage: TransientError | None = None  # set while the agent's last model call was lost to one
        self.refusal: Exception | None = None  # ends the trial or the run from where raising would be swallowed
        self.timeout, self._target = timeout, target
        self._exchanges: list[Exchange] = []
        self._folder: Path | None = None
        self._cleanup = ExitStack()

    @property
    def history(self) -> list[dict[str, Any]]:
        """The earlier messages, each with `role` and `content`."""
        return self.conversation.history

    @property
    def folder(self) -> Path:
        """A working folder of its own, with the case's files. It is made when first asked for."""
        if self._folder is None:
            self._folder = Path(self._cleanup.enter_context(temporary_folder())).resolve()
            write_files(self._folder, self.case.files)
        return self._folder

    @property
    def traceparent(self) -> str:
        """The W3C header that puts a remote agent's spans in the current turn."""
        return self._exchanges[-1].recording.traceparent

    @property
    def baggage(self) -> str:
        return f"session.id={self.conversation.id},{RUN}={self.run}"

    @property
    def has_turns(self) -> bool:
        return bool(self._exchanges)

    @property
    def n_turns(self) -> int:
        return len(self._exchanges)

    @property
    def has_folder(self) -> bool:
        return self._folder is not None or bool(self.case.files)

    async def send(self, message: Any) -> str:
        """The target's answer to a message. If this raises, the trial is over: let the exception through."""
        if self.failure:
            raise self.failure
        exchange = Exchange(recording.Recording(self), message, time.time_ns())
        self._exchanges.append(exchange)
        self.conversation.used = True
        started, raised = time.monotonic(), None
        try:
            async with asyncio.timeout(self.timeout - self.seconds) as deadline:
                with exchange.recording:
                    exchange.reply = await self._target.send(self, message)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and asyncio.current_task().cancelling():  # type: ignore[union-attr]
                self.failure = NotRunError("The run was interrupted.")
                raise
            raised = error
        self.seconds += time.monotonic() - started
        exchange.end_time = time.time_ns()
        if self.refusal:
            self.failure = self.refusal
        elif deadline.expired() or self.seconds > self.timeout:
            # Strands waits out throttling by itself, and that time is not the agent's fault.
            self.failure = self.outage or AgentFailedError(f"No answer within {self.timeout:g} s.", "timed_out")
        elif raised:
            self.failure = classify(raised)
        if self.failure or exchange.reply is None:
            exchange.reply, exchange.error = None, str(self.failure)
            raise self.failure  # type: ignore[misc]
        if self._target.spans_from:  # they will bring the same calls again
            exchange.reply.calls = None
        self.history.extend(
            [{"role": "user", "content": message}, {"role": "assistant", "content": exchange.reply.text}]
        )
        return exchange.reply.text

    async def restart(self, keep_turns: bool = True) -> None:
        """The next message goes to a fresh target. The turns so far stay in the session, unless not kept."""
        await self._target.end(self)
        self.conversation = Conversation(_new_id())
        if not keep_turns:
            self._exchanges.clear()

    def add_hook(self, provider: Any) -> None:
        """Gives a Strands HookProvider the events of every agent that works for this trial, sub-agents included."""
        from eval_pipeline.suites import hooks

        if self._target.remote:
            raise InputError(f"{self._target.description} is remote. {ONLY_PYTHON}")
        self.hooks = self.hooks or hooks.registry()
        self.hooks.add_hook(provider)

    def add_row(self, table: Table, row: Mapping[str, Any]) -> None:
        """Stores a row in a table that is partitioned by run. `case_name`, `trial` and `session_id` are added."""
        self.rows.setdefault(table.name, []).append(dict(row))

    def session(self, prices: "Mapping[str, Price] | None" = None) -> Session:
        """The session so far."""
        return map_session(self.session_id, self.spans(), prices or {})

    def heard(self) -> None:
        """Called by a target for each piece of a streamed answer."""
        if self.first_token_ms is None:
            self.first_token_ms = (time.time_ns() - self._exchanges[-1].start_time) / 1e6

    def final_state(self) -> Any:
        replies: list[Reply] = [each.reply for each in self._exchanges if each.reply and each.reply.state is not None]
        if replies:
            return replies[-1].state
        # An agent that should have changed the state, and did nothing, has an empty one rather than none.
        expected = self.case.expected_state is not None and not self._target.remote
        return self.state or self._target.state(self) or ({} if expected else None)

    def spans(self, state: Any = None, agent_version: str | None = None) -> list[Span]:
        about = {"session.id": self.session_id, RUN: self.run, CASE: self.case.name, TRIAL: self.number}
        if agent_version:
            about["gen_ai.agent.version"] = agent_version
        spans = []
        for exchange in self._exchanges:
            if state is not None and exchange is self._exchanges[-1]:
                about[STATE] = to_json(state).decode()
                if isinstance(state, dict) and isinstance(expected := as_json(self.case.expected_state), dict):
                    # Masking may make unequal values look equal, so the verdict on each entry is taken first.
                    self.simulation["state_as_expected"] = [
                        key for key in expected if key in state and difference(state[key], expected[key]) is None
                    ]
            if self.simulation and exchange is self._exchanges[-1]:
                about[SIMULATION] = to_json(self.simulation).decode()
            spans += turn_spans(exchange, about)
        return spans

    def close(self) -> None:
        self._exchanges.clear()
        with suppress(OSError):  # a thread that timed out may still be writing there
            self._cleanup.close()


def current_trial() -> Trial | None:
    """The trial that the calling code works for, such as a tool of its agent. None outside a trial."""
    found = recording.current()
    return found.trial if found else None


def _new_id() -> str:
    return f"trial-{os.urandom(14).hex()}"  # AgentCore wants at least 33 characters
