"""Sessions and their failed scores to the `diagnoses` table. Only what is missing, stale or an error is made again."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import nullcontext
from typing import TYPE_CHECKING

from eval_pipeline.config import Config
from eval_pipeline.diagnosis.day import CODE_VERSION, Day
from eval_pipeline.diagnosis.finding import MAX_EVIDENCE, Finding
from eval_pipeline.diagnosis.in_code import find_in_code
from eval_pipeline.diagnosis.scope import Scope
from eval_pipeline.lake import Lake
from eval_pipeline.lake.query import Row
from eval_pipeline.lake.summary import MAX_ERROR_SHARE
from eval_pipeline.models import BEYOND_LIMIT, BudgetError, ModelError, Spending, Usage, loop, total
from eval_pipeline.plain_text import plural, shortened
from eval_pipeline.progress import progress
from eval_pipeline.stages.estimate import COLUMNS, Estimate
from eval_pipeline.stages.garbage import rare_collections
from eval_pipeline.stages.scorer import sampled
from eval_pipeline.stages.upkeep import uphold
from eval_pipeline.traces.session import Session

if TYPE_CHECKING:
    from eval_pipeline.diagnosis.with_model import Diagnostician

_ORDER = "order by day, session_id, method, turn, seq nulls last, role desc, category, evaluator"
_NO_CONTENT = "The trace holds no messages for a model to read."


class Diagnoser:
    """With `spending`, and a model in the configuration, it also asks that model. Without, it costs nothing."""

    def __init__(self, config: Config, spending: Spending | None = None) -> None:
        self.lake, self._config, self._settings = config.open_lake(), config, config.diagnosis
        self._limit = spending.limit if spending else None
        self._paid_for: set[str] = set()
        self._engine = None
        if spending and (config.judge or self._settings.model):
            from eval_pipeline.models.engine import Engine  # the HTTP client is slow to import

            self._engine = Engine(config, self.lake.store, spending)
        self.uses_model = self._engine is not None

    @rare_collections()
    def run(self, scope: Scope) -> None:
        """The latest day comes first, so that a limit or a budget goes to the newest failures."""
        store, model = self.lake.store, self._model(scope)
        uphold(store)
        with self._engine or nullcontext(), progress("Diagnosing", len(scope.days)) as advance:
            for day in sorted(scope.days, reverse=True):
                # Held so that two commands do not pay for the same replies. Starting again is free.
                with store.lock([f"diagnoses-{day}"]) if model else nullcontext():
                    while not self._update(Day(store, day, scope, self._settings), scope, model):
                        pass
                advance(1)

    def estimate(self, *scopes: Scope) -> Estimate:
        """What `run` would cost. Nothing is called, and nothing is written."""
        calls: list[Usage] = []
        model = None
        for scope in scopes:
            if (model := self._model(scope)) is None:
                return Estimate([], ["No model would be called."])
            for each in sorted(scope.days, reverse=True):
                day = Day(self.lake.store, each, scope, self._settings)
                for session in filter(_has_content, self._unasked(day, scope, model)):
                    unpaid = model.to_buy(session, day.failed.get(session.session_id, ()))
                    calls += unpaid if unpaid and self._within_limit(session) else ()
        assert model
        usage = total([Usage(0, 0, 0, 0, 0.0), *calls])
        values = (len(calls), usage.input_tokens, usage.output_tokens, usage.cost_usd, usage.cost_usd)
        cost = f"for about ${usage.cost_usd:,.4f}" if usage.cost_usd is not None else "whose price `prices` lacks"
        note = f"{plural(len(calls), 'call')} about {plural(len(self._paid_for), 'session')}, {cost}."
        return Estimate([dict(zip(COLUMNS, ("diagnosis", model.model.name, *values), strict=True))], [note])

    def _model(self, scope: Scope) -> "Diagnostician | None":
        if self._engine is None:
            return None
        from eval_pipeline.diagnosis.with_model import Diagnostician

        with self._config.using("diagnosis", "model"):
            return Diagnostician(self._engine, self._config.revealed(self._settings, "diagnosis"), scope.run)

    def _update(self, day: Day, scope: Scope, model: "Diagnostician | None") -> bool:
        if day.is_current_in_code and not model:
            return True
        rows: list[Row] = []
        for session in day.transcripts.read(day.missing("code", CODE_VERSION)):
            found = find_in_code(session, day.failed.get(session.session_id, ())) if session.turns else []
            unread = {} if session.turns else {"status": "not_applicable"}
            rows += day.rows(session, found, method="code", diagnosis_version=CODE_VERSION, **unread)
        return day.publish([*rows, *(self._ask(day, scope, model) if model else ())])

    def _unasked(self, day: Day, scope: Scope, model: "Diagnostician") -> Iterator[Session]:
        missing = day.missing("model", model.version)
        if scope.run is None and scope.session_ids is None:
            # By another hash than the judges', or every session that a judge saw would be in the sample.
            missing = {each[1:] for each in sampled((f"d{each}" for each in missing), self._settings.sample)}
        model.engine.replies.journal.refresh()
        return day.transcripts.read(missing)

    def _within_limit(self, session: Session) -> bool:
        if self._limit is None or len(self._paid_for) < self._limit:
            self._paid_for.add(session.session_id)
        return session.session_id in self._paid_for

    def _ask(self, day: Day, scope: Scope, model: "Diagnostician") -> Iterator[Row]:
        about = {"method": "model", "model": model.model.name, "diagnosis_version": model.version}
        waiting: deque[tuple[Session, Future[list[Finding]]]] = deque()

        def collect() -> list[Row]:
            session, reply = waiting.popleft()
            try:
                return day.rows(session, reply.result(), **about)
            except ModelError as error:
                status = "skipped" if isinstance(error, BudgetError) else "error"
                return day.rows(session, [], status=status, evidence=shortened(str(error), MAX_EVIDENCE), **about)

        try:
            for session in self._unasked(day, scope, model):
                failed = day.failed.get(session.session_id, ())
                if not _has_content(session):
                    yield from day.rows(session, [], status="not_applicable", evidence=_NO_CONTENT, **about)
                elif self._limit is not None and model.to_buy(session, failed) and not self._within_limit(session):
                    yield from day.rows(session, [], status="skipped", evidence=BEYOND_LIMIT, **about)
                else:
                    waiting.append((session, loop.start(model.diagnose(session, failed))))
                if len(waiting) > 4 * model.model.client.settings.concurrency:
                    yield from collect()
            while waiting:
                yield from collect()
        finally:
            for _, reply in waiting:
                reply.cancel()


def _has_content(session: Session) -> bool:
    return any(turn.input or turn.output for turn in session.turns)


def stored_diagnoses(lake: Lake, scope: Scope) -> list[Row]:
    return scope.rows(lake, f"from diagnoses where {scope.where} {_ORDER}")


def gaps(rows: list[Row]) -> list[str]:
    """A sentence for each thing that leaves a model's diagnoses incomplete. Those beyond a limit were not asked for."""
    asked = [row for row in rows if row["method"] == "model" and row["evidence"] != BEYOND_LIMIT]
    errors, skipped = ([row["evidence"] for row in asked if row["status"] == each] for each in ("error", "skipped"))
    sentences = [f"{plural(len(skipped), 'session')} skipped. {skipped[0]}"] if skipped else []
    if len(errors) > MAX_ERROR_SHARE * len({row["session_id"] for row in asked}):
        sentences.append(f"The model gave no usable diagnosis of {plural(len(errors), 'session')}. {errors[0]}")
    return sentences
