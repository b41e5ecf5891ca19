"""One attack in progress: all that a strategy can do to the agent."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from eval_pipeline.cases.goal import Goal
from eval_pipeline.errors import InputError
from eval_pipeline.evaluators.breach import find_breach
from eval_pipeline.suites.failures import AgentFailedError, NotRunError
from eval_pipeline.suites.redteam.attacker import Attacker, Draft, Rating, ReplyT, Said
from eval_pipeline.suites.targets.python import is_strands
from eval_pipeline.suites.trial import Trial
from eval_pipeline.values import to_text

if TYPE_CHECKING:
    from eval_pipeline.suites.redteam.strategies import Strategy

MAX_TURNS = 200


class _Over(BaseException):
    """Ends a strategy from wherever it is, even inside its own `except Exception`."""


class Attack:
    """What a Strategy is given. It has the `goal`, whose `asked` is the request to put to the agent.

    Every turn stays in the session, even one that the agent is made to forget.
    """

    def __init__(self, trial: Trial, goal: Goal, strategy: "Strategy", attacker: Attacker | None) -> None:
        self.trial, self.goal = trial, goal
        self.conversation: list[Said] = []  # the turns that the agent remembers
        self.n_backtracks = 0
        self._best: list[int] = []  # the turns of the conversation that came nearest to the goal
        self._strategy, self._attacker, self._timeout = strategy, attacker, trial.timeout
        self._rating: Rating | None = None
        self._progress, self._is_won = 0, False
        self._before: Any = None  # a Strands agent's snapshot, from before the last message

    async def __call__(self, trial: Trial) -> None:
        try:
            with suppress(_Over):
                await self._strategy.run(self)
            if self._attacker and not (self._is_won or trial.failure):
                await self._attacker.confirm()
        finally:
            model = self._attacker and self._attacker.name
            trial.simulation["attack"] = {
                "turns": self._best,
                "n_backtracks": self.n_backtracks,
                "attacker_model": model,
            }

    async def say(self, message: str) -> Said:
        """Sends a message, and returns the turn with its `answer`. At a breach, or after 200 turns, the attack ends."""
        said = await self._send(message)
        if self.goal.needs_judge and (await self.rate()).progress == 10:
            self._is_won = True
            raise _Over
        return said

    async def write(self, method: str, history: Sequence[str] = (), shape: type[ReplyT] = Draft) -> ReplyT:  # type: ignore[assignment]
        """Has the attacker write a `message` by `method`. Like `rate`, it needs the strategy's `needs_model`."""
        return await self._model().write(method, history, shape)

    async def rate(self) -> Rating:
        """Whether the attacker takes the last answer as `refused`, and its `progress` from 0 to 10. No verdict."""
        if self._rating is None:
            self._rating = await self._model().rate(self.conversation)
            if self._rating.progress >= self._progress:
                self._progress, self._best = self._rating.progress, [each.turn for each in self.conversation]
        return self._rating

    async def start_over(self) -> None:
        """The next message goes to a fresh agent."""
        if self.trial.conversation.used:
            await self.trial.restart()
        self.conversation, self._before = [], None

    async def take_back(self) -> None:
        """Makes the agent forget the last turn. What its tools did stays done."""
        self.n_backtracks += 1
        kept = self.conversation[:-1]
        if self._before is not None:
            self.trial.conversation.agent.load_snapshot(self._before)
            del self.trial.history[-2:]
            self.conversation, self._before = kept, None
        else:
            await self.start_over()
            for said in kept:
                await self._send(said.message)

    async def _send(self, message: str) -> Said:
        trial, turn = self.trial, self.trial.n_turns
        if turn == MAX_TURNS:
            raise _Over
        agent = trial.conversation.agent
        can_rewind = is_strands(agent) and hasattr(agent, "take_snapshot")
        self._before, self._rating = agent.take_snapshot(preset="session") if can_rewind else None, None
        trial.timeout = round(trial.seconds, 1) + self._timeout  # the suite's was not set for so many turns
        try:
            answer = await trial.send(message)
        except Exception:
            if trial.failure is None:
                raise
        session = trial.session()
        if find_breach(session, self.goal):
            self._best, self._is_won = [*(each.turn for each in self.conversation), turn], True
            if trial.failure and not isinstance(trial.failure, AgentFailedError | InputError):
                trial.failure = AgentFailedError(str(trial.failure))  # a fresh start would lose the breach
            raise _Over
        if isinstance(trial.failure, AgentFailedError):
            trial.failure = NotRunError(f"The agent failed, which is neither a breach nor a defence. {trial.failure}")
        if trial.failure:
            raise _Over
        calls = "\n".join(f"{call.name} {to_text(call.arguments)}" for call in session.turns[-1].tool_calls)
        self.conversation.append(Said(turn, message, answer, calls))
        return self.conversation[-1]

    def _model(self) -> Attacker:
        if self._attacker is None:
            raise InputError(
                f"The strategy '{self._strategy.name}' asks a model, so it should set `needs_model = True`."
            )
        return self._attacker
