"""Judges' questions at half price, through a provider's batch API. No batch is sent twice, whenever a run is killed."""

import logging
import time
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import msgspec

from eval_pipeline.errors import IncompleteError, InputError, PipelineError
from eval_pipeline.evaluators.ask import Ask, first_fit, request_for
from eval_pipeline.evaluators.score import Question
from eval_pipeline.lake import batch_records
from eval_pipeline.lake.batch_records import Item, Record
from eval_pipeline.lake.journal import Paid
from eval_pipeline.models import ModelError, tokens
from eval_pipeline.models.batch_api import BatchApi, Ended, Submission, batch_api
from eval_pipeline.models.clients import BATCH_SHARE, Client
from eval_pipeline.models.purchases import Order, receipt
from eval_pipeline.models.settings import PROVIDERS
from eval_pipeline.plain_text import plural
from eval_pipeline.retry import TransientError, retrying

if TYPE_CHECKING:
    from eval_pipeline.evaluators.judging import Judging

log = logging.getLogger(__name__)

_LOCK = "batches"
_MAX_BYTES = 100 * 2**20  # half of the smallest limit, OpenAI's
_FAILED_POLLS_UNTIL_STOP = 30
_IN_A_BATCH = "It waits in a batch. Run `backfill` again to collect it."


def poll_wait(polls: int) -> float:
    return min(0.5 * 1.5 ** min(polls, 20), 60)


class _Draft:
    def __init__(self) -> None:
        self.items: dict[str, Item] = {}
        self.lines: list[bytes] = []
        self.n_bytes = 0


class Batches:
    def __init__(self, judging: "Judging") -> None:
        self._judging, self._engine, self._store = judging, judging.engine, judging.engine.store
        judge = self._engine.config.judge
        self._is_on = bool(judge and judge.batch)
        self._size = judge.batch_size if judge else 0
        self._clients = {each.name: each for each in judging.clients.values() if each.settings.provider in PROVIDERS}
        self._apis: dict[Client, BatchApi] = {}
        self._records: dict[str, Record] = {}
        self._tried: set[str] = set()  # if these still lack a verdict, they are asked live
        self._not_run: dict[str, str] = {}  # and these wait for the next backfill, with the reason
        self._failed_polls: Counter[str] = Counter()
        self._go_again = False
        if self._is_on:
            with self._engine.config.using("judge"):
                for client in self._clients.values():
                    self._api(client)  # which refuses wrong settings

    def takes(self, client: Client) -> bool:
        return self._is_on and self._engine.spending.backfill and client.name in self._clients

    @property
    def locks(self) -> list[str]:
        """Held while production is judged live, or a batch could be sent with questions that are being bought."""
        return ["asking"] if self._is_on and self._judging.run is None else []

    def waiting(self) -> dict[str, str]:
        """The keys that must not be asked live, each with the reason."""
        return {key: _IN_A_BATCH for record in self._pending() for key in record.items} | self._not_run

    def send(self, open_asks: Callable[[], Iterable[Ask]]) -> None:
        """Sends the open questions, and waits for every batch that holds one. Their verdicts are then in the lake."""
        if not self._is_on and not self._pending():
            return
        with self._engine:
            for record in self._pending():  # what has been paid for is stored, even if nothing needs it now
                if record.id and record.model in self._clients:
                    self._poll(record)
            self._go_again = True
            while self._go_again:
                with self._store.lock([*self.locks, _LOCK]):
                    awaited, is_all = self._send_open(open_asks())
                # What the budget or a quota did not allow may fit once these have ended.
                self._go_again = bool(awaited) and not is_all
                if awaited:
                    self._wait(awaited)

    def _api(self, client: Client) -> BatchApi:
        return self._apis.get(client) or self._apis.setdefault(client, batch_api(client.wire))

    def _pending(self) -> list[Record]:
        """A record's items never change, so each is read once."""
        found = (
            self._records.get(name) or batch_records.read(self._store, name)
            for name in batch_records.names(self._store)
        )
        self._records = {record.name: record for record in found if record}
        return list(self._records.values())

    def _send_open(self, asks: Iterable[Ask]) -> tuple[set[str], bool]:
        """The names of the batches to wait for, and whether they hold all that can be batched."""
        self._records.clear()
        known = [record for record in self._pending() if record.id or self._recover(record)]
        homes = {key: record.name for record in known for key in record.items}
        self._engine.verdicts.journal.refresh()
        awaited: set[str] = set()
        drafts: dict[Client, _Draft] = {}
        left, is_all = self._engine.budget.left(), True
        for ask in asks:
            if ask.key in self._tried or self._engine.verdicts.find(ask.key).paid:
                continue
            if ask.key in homes:
                awaited |= {homes[ask.key]} - {""}
            elif self.takes(ask.client) and self._judging.within_limit(ask.session_id) and (entry := self._entry(ask)):
                item, line = entry
                if item.most_cost > left:
                    is_all = False
                    break
                left -= item.most_cost
                homes[ask.key] = ""
                draft = drafts.get(ask.client) or drafts.setdefault(ask.client, _Draft())
                draft.items[ask.key] = item
                draft.lines.append(line)
                draft.n_bytes += len(line)
                is_full = len(draft.lines) >= self._size or draft.n_bytes >= _MAX_BYTES
                if is_full and not self._submit(ask.client, drafts.pop(ask.client), awaited):
                    return awaited, False
        return awaited, all(self._submit(client, draft, awaited) for client, draft in drafts.items()) and is_all

    def _entry(self, ask: Ask) -> tuple[Item, bytes] | None:
        question, size = first_fit(ask)
        if question is None:
            return None
        request, api, max_tokens = request_for(ask, question), self._api(ask.client), ask.client.wire.max_tokens
        most = BATCH_SHARE * ask.client.most_cost(tokens.most_input(request), max_tokens)
        line = msgspec.json.encode(api.line(ask.key, msgspec.Raw(api.wire.encode(request, max_tokens))))
        return Item(ask.session_id, ask.evaluator.name, tuple(question.scale), size, most), line

    def _submit(self, client: Client, draft: _Draft, awaited: set[str]) -> bool:
        """False if there is no room for it now."""
        api = self._api(client)
        if len(draft.lines) < api.least_requests:
            log.warning(
                "%d questions are too few for a batch of %s, and are asked live.", len(draft.lines), client.name
            )
            return True
        record = Record(f"evals-{uuid.uuid4().hex}", datetime.now(UTC), client.name, draft.items)
        record.write(self._store)
        most = sum(item.most_cost for item in draft.items.values())
        if not self._engine.budget.claim_for_batch(record.name, record.time.date(), most):
            self._store.remove(record.path)
            return False
        may_exist = False

        def attempt() -> str:
            nonlocal may_exist
            if may_exist and (found := self._find(record)):
                return found
            may_exist = False
            try:
                return api.submit(_submission(record), draft.lines)
            except TransientError:
                may_exist = True
                raise

        try:
            record.id = retrying(attempt)
        except TransientError as error:
            raise ModelError(f"A batch could not be sent. {error}") from None
        except PipelineError:
            if may_exist:
                raise
            self._close(record, 0)
            if not awaited:
                raise
            return False
        record.write(self._store)
        awaited.add(record.name)
        return True

    def _find(self, record: Record) -> str | None:
        others = [*record.wrong_ids, *(each.id for each in self._pending() if each.id)]
        return self._api(self._clients[record.model]).find(_submission(record), others)

    def _recover(self, record: Record) -> bool:
        """Whether a batch exists, after a run stopped before it had the provider's answer."""
        if record.model not in self._clients:
            return True
        try:
            record.id = self._find(record)
        except TransientError as error:
            raise ModelError(f"The provider's batches could not be listed. {error}") from None
        if record.id:
            record.write(self._store)
        else:
            self._close(record, 0)
        return record.id is not None

    def _wait(self, names: Collection[str]) -> None:
        self._records.clear()
        waiting = [record for record in self._pending() if record.name in names and record.id]
        log.warning(
            "Waiting for %s in batches, which can take a day. It is safe to stop, and run this again later.",
            plural(sum(len(record.items) for record in waiting), "question"),
        )
        polls = 0
        while waiting:
            time.sleep(poll_wait(polls))
            polls += 1
            waiting = [record for record in waiting if not self._poll(record)]

    def _poll(self, record: Record) -> bool:
        """Collects a batch if it has ended, and says whether it has."""
        try:
            if ended := self._api(self._clients[record.model]).poll(record.id or ""):
                self._collect(record, ended)
        except (TransientError, IncompleteError) as error:
            self._failed_polls[record.name] += 1
            if self._failed_polls[record.name] >= _FAILED_POLLS_UNTIL_STOP:
                raise ModelError(f"The batch {record.id} cannot be collected now. {error}") from None
            return False
        except InputError as error:
            where = f"{self._store.root}/{record.path}"
            raise InputError(f"The batch {record.id}: {error} To give it up, delete {where}.") from None
        del self._failed_polls[record.name]
        return ended is not None

    def _collect(self, record: Record, ended: Ended) -> None:
        rows: dict[str, Paid] = {}
        errors: dict[str, str] = {}
        for key, reply, error in ended.results:
            if key not in record.items:
                record.wrong_ids, record.id = [*record.wrong_ids, record.id or ""], None
                with self._store.lock([_LOCK]):
                    if record.name in batch_records.names(self._store):
                        record.write(self._store)
                self._go_again = True
                return
            if reply is not None and (paid := self._verdict(record, key, reply)):
                rows[key] = paid
            else:
                errors[key] = error
        with self._store.lock([_LOCK]):
            self._engine.verdicts.journal.write_once(record.name, record.time.date(), list(rows.values()))
            costs = (record.items[key].most_cost if row.cost_usd is None else row.cost_usd for key, row in rows.items())
            self._close(record, sum(costs))
        # A few failures are asked live. Doing so for a whole batch would double the bill unasked.
        said = " ".join(f"{ended.how}. {next(iter(errors.values()), '')}".split())[:300]
        reason = f"The batch {record.id} did not answer it ({said}). The next `backfill` sends it again."
        self._not_run |= dict.fromkeys(record.items.keys() - rows.keys() - (errors.keys() if rows else set()), reason)
        self._tried |= record.items.keys()

    def _verdict(self, record: Record, key: str, body: bytes) -> Paid | None:
        client, item = self._clients[record.model], record.items[key]
        try:
            reply = self._api(client).wire.reply(body)
        except TransientError:
            return None
        order = Order(key, item.session_id, None, item.evaluator, item.shortened_to)
        read = Question(None, "", dict.fromkeys(item.labels, 0.0)).read
        paid = receipt(order, client.name, reply._replace(usage=client.billed(reply.usage, in_batch=True)), read)
        return paid._replace(time=record.time, batch=record.id)

    def _close(self, record: Record, cost: float) -> None:
        self._engine.budget.settle_batch(record.name, record.time.date(), cost)
        self._store.remove(record.path)


def _submission(record: Record) -> Submission:
    return Submission(record.name, record.time, len(record.items))
