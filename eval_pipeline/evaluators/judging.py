"""Puts judges' questions to their models, and never the same one twice."""

import asyncio
import logging
from collections.abc import Generator, Iterable, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from eval_pipeline.evaluators.ask import Ask, first_fit, planned, request_for, shorter
from eval_pipeline.evaluators.base import Evaluator
from eval_pipeline.evaluators.batches import Batches
from eval_pipeline.evaluators.call_order import Step
from eval_pipeline.evaluators.judge import SYSTEM_PROMPT
from eval_pipeline.evaluators.score import Question, Score, error
from eval_pipeline.models import (
    BEYOND_LIMIT,
    BudgetError,
    ContextOverflowError,
    ModelError,
    Usage,
)
from eval_pipeline.models.clients import Client
from eval_pipeline.models.engine import Engine
from eval_pipeline.models.jobs import Jobs
from eval_pipeline.models.purchases import Bought, Order
from eval_pipeline.models.servers import move_of, note_use
from eval_pipeline.settings import SettingError

log = logging.getLogger(__name__)

_SHORTENINGS = 12
# For each call in flight. Enough to keep every place filled; with more, cached prefixes would expire in the queue.
_OPEN_SESSIONS, _OPEN_QUESTIONS = 2, 32
_TOO_LONG = (
    "The transcript does not fit the judge's context, even with its tool results shortened. "
    "In a small context, a lower `max_tokens` leaves more room."
)


class Judgment(NamedTuple):
    ask: Ask
    score: Score
    usage: Usage


class Judging:
    def __init__(self, engine: Engine, evaluators: Sequence[Evaluator], run: str | None = None) -> None:
        self.engine, self.run = engine, run
        self.clients: dict[str, Client] = {}  # by the judge's name
        for position, evaluator in enumerate(evaluators):
            if evaluator.scale:
                try:
                    self.clients[evaluator.name] = engine.client(evaluator.model, f"'{evaluator.name}'")
                except SettingError as failure:
                    raise failure.under(position) from None
        self._salts = {
            name: sha256(f"{client.identity}\0{SYSTEM_PROMPT}".encode()).hexdigest()
            for name, client in self.clients.items()
        }
        self._paid_sessions: set[str] = set()
        self.batches = Batches(self)

    def ask(self, session_id: str, evaluator: Evaluator, question: Question, row: Any = None) -> Ask:
        key = sha256(f"{self._salts[evaluator.name]}{question.digest}".encode()).hexdigest()[:32]
        return Ask(session_id, evaluator, question, self.clients[evaluator.name], key, row)

    def within_limit(self, session_id: str) -> bool:
        """Whether this session may be paid for. Saying yes counts it."""
        limit = self.engine.spending.limit
        if limit is not None and len(self._paid_sessions) < limit:
            self._paid_sessions.add(session_id)
        return limit is None or session_id in self._paid_sessions

    def moves(self) -> list[str]:
        """A sentence for each model whose verdicts are not reused, because its server is another."""
        found = (move_of(self.engine.store, client) for client in self.clients.values())
        return list(dict.fromkeys(filter(None, found)))

    def announce(self) -> None:
        """Says so, once for each move, before anything is paid for."""
        for sentence in self.moves():
            log.warning("%s", sentence)
        for client in self.clients.values():
            note_use(self.engine.store, client)

    def judge(self, sessions: Iterable[Sequence[Ask]]) -> Generator[Judgment, None, None]:
        """The judgments of each session's questions, in any order. Sessions are taken only as there is room."""
        verdicts, clients = self.engine.verdicts, set(self.clients.values())
        in_batches = self.batches.waiting()  # before the verdicts are read, as a batch may be collected in between
        verdicts.journal.refresh()
        n_questions = 0

        def finished() -> list[Judgment]:
            nonlocal n_questions
            judgments = [each for of_session in jobs.results() for each in of_session]
            n_questions -= len(judgments)
            verdicts.journal.let_save()
            self.engine.require_open()
            return judgments

        with self.engine, Jobs(self._answer_all) as jobs:
            for asks in sessions:
                to_buy = []
                for ask in asks:
                    if (bought := verdicts.find(ask.key)).paid:
                        yield _judgment(ask, bought)
                    elif ask.key in in_batches:
                        yield Judgment(ask, Score(status="skipped", reason=in_batches[ask.key]), bought.usage)
                    elif not self.within_limit(ask.session_id):
                        yield Judgment(ask, Score(status="skipped", reason=BEYOND_LIMIT), bought.usage)
                    else:
                        to_buy.append(ask)
                if to_buy:
                    jobs.add(to_buy)
                    n_questions += len(to_buy)
                    width = sum(client.gate.width for client in clients) + 8
                    while jobs.n_open >= _OPEN_SESSIONS * width or n_questions >= _OPEN_QUESTIONS * width:
                        yield from finished()
            while jobs.n_open:
                yield from finished()

    async def _answer_all(self, asks: Sequence[Ask]) -> list[Judgment]:
        """The judgments of one session's questions."""
        if len(asks) == 1:
            return [await self._answer(asks[0], ())]
        judgments: list[Judgment] = []

        async def take(ask: Ask, step: Step) -> None:
            judgments.append(await self._answer(ask, step.marks))

        async def of_one_model(steps: list[tuple[Ask, Step]]) -> None:
            for ask, step in steps:
                if step.leads:
                    await take(ask, step)
                else:
                    tasks.create_task(take(ask, step))

        try:
            async with asyncio.TaskGroup() as tasks:
                for steps in planned(asks):
                    tasks.create_task(of_one_model(steps))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return judgments

    async def _answer(self, ask: Ask, marks: tuple[int, ...]) -> Judgment:
        verdicts = self.engine.verdicts
        try:
            await verdicts.once(ask.key, lambda: self._buy(ask, marks))
        except ModelError as failure:
            score = (
                Score(status="skipped", reason=str(failure))
                if isinstance(failure, BudgetError)
                else error(str(failure))
            )
            return Judgment(ask, score, verdicts.find(ask.key).usage)
        return _judgment(ask, verdicts.find(ask.key))

    async def _buy(self, ask: Ask, marks: tuple[int, ...]) -> None:
        question, size = first_fit(ask)
        said = ""
        for _ in range(_SHORTENINGS):
            if question is None:
                break
            order = Order(ask.key, ask.session_id, self.run, ask.evaluator.name, size)
            try:
                return await self.engine.verdicts.buy(
                    ask.client, order, request_for(ask, question, marks), question.read
                )
            except ContextOverflowError as overflow:
                question, size = shorter(ask.question, question.size, overflow.share)
                said, marks = f" {overflow}", ()
        raise ModelError(_TOO_LONG + said)


def _judgment(ask: Ask, bought: Bought) -> Judgment:
    paid = bought.paid
    assert paid and paid.answer is not None
    sent = ask.question.within(paid.shortened_to) if paid.shortened_to else None
    return Judgment(ask, (sent or ask.question).score(paid.answer, paid.note), bought.usage)
