"""One command's use of models: their clients, one budget, and the record of what was paid."""

import asyncio
import threading
from typing import Self

from eval_pipeline.config import Config
from eval_pipeline.lake.journal import Journal
from eval_pipeline.lake.model_tables import REPLIES, VERDICTS
from eval_pipeline.lake.store import Store
from eval_pipeline.models import Spending, loop
from eval_pipeline.models.budget import Budget
from eval_pipeline.models.clients import Client, wire_for
from eval_pipeline.models.purchases import Purchases
from eval_pipeline.models.servers import server_of
from eval_pipeline.models.settings import ModelSettings
from eval_pipeline.settings import SettingError

_SAVE_EVERY_SECONDS = 0.75
_RATES = ("requests_per_minute", "tokens_per_minute")


class Engine:
    """Making one calls and writes nothing. Calls are made within `with engine:`, which may be nested or repeated."""

    def __init__(self, config: Config, store: Store, spending: Spending | None = None) -> None:
        self.config, self.store, self.spending = config, store, spending or Spending()
        daily = config.judge.budget_usd if config.judge else None
        self.budget = Budget(store, daily, self.spending.budget_usd, self.spending.command)
        self.verdicts, self.replies = Purchases(Journal(store, VERDICTS)), Purchases(Journal(store, REPLIES))
        self._clients: list[tuple[object, Client]] = []
        self._users = 0
        self._entering = threading.RLock()
        self._failure: Exception | None = None

    def client(self, own: ModelSettings | None, user: str) -> Client:
        """The client of a model, by default the judge's. Equal settings share one client, and so its limits."""
        judge = self.config.judge
        if judge and (own is None or own.is_served_with(judge)):
            with self.config.using("judge"):
                judge = self.config.revealed(judge, "judge")
                if own is None:
                    return self._client(judge, at_judges_server=True)
        if own is None:
            raise SettingError(f"{user} needs a model. Configure `judge: {{model: openai:MODEL}}`.")
        return self._client(own.over(judge), at_judges_server=bool(judge and own.is_served_with(judge)))

    def _client(self, settings: ModelSettings, at_judges_server: bool) -> Client:
        values = [getattr(settings, name) for name in ModelSettings.model_fields]
        with self._entering:
            for known, client in self._clients:
                if known == values:
                    return client
            shares = {name: rate / self.spending.n_workers for name in _RATES if (rate := getattr(settings, name))}
            wire = wire_for(settings.model_copy(update=shares), self.config.folder)
            client = Client(wire, self.config.prices, self.budget, server_of(wire, at_judges_server))
            self._clients.append((values, client))
            return client

    def check(self) -> list[str]:
        """Tries each model's connection, at no cost, and says what came of it."""
        if self.config.judge:
            self.client(None, "The judge")
        with self:
            return [loop.run(client.wire.check()) for _, client in self._clients]

    def require_open(self) -> None:
        """Nothing more is bought once what is bought cannot be saved."""
        if not self._users:
            raise RuntimeError("Models are called within `with engine:`.")
        if self._failure:
            raise self._failure

    def __enter__(self) -> Self:
        with self._entering:
            if not self._users:
                self.budget.learn()
                self._failure, self._closing = None, asyncio.Event()
                self._saver = loop.start(self._save_until(self._closing))
            self._users += 1
        return self

    def __exit__(self, *_: object) -> None:
        with self._entering:
            self._users -= 1
            if not self._users:
                loop.event_loop().call_soon_threadsafe(self._closing.set)
                self._saver.result()

    async def _save_until(self, closing: asyncio.Event) -> None:
        closed = asyncio.create_task(closing.wait())
        while not (await asyncio.wait([closed], timeout=_SAVE_EVERY_SECONDS))[0]:
            try:
                await self._save()
            except Exception as error:  # raised to whoever asks next
                self._failure = error
        try:
            await self._save()
            for purchases in (self.verdicts, self.replies):
                await asyncio.to_thread(purchases.journal.save_index)
        finally:
            for _, client in self._clients:
                await client.rest()

    async def _save(self) -> None:
        for purchases in (self.verdicts, self.replies):
            await asyncio.to_thread(purchases.journal.save)
        await self.budget.save()
