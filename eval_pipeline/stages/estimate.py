"""What judging would cost. Nothing is called, and nothing is written."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING, Any

from eval_pipeline.evaluators.ask import Ask, first_fit, planned, request_for
from eval_pipeline.models import Usage
from eval_pipeline.models.tokens import BYTES_PER_TOKEN, likely_input
from eval_pipeline.plain_text import plural
from eval_pipeline.stages.open_questions import questions
from eval_pipeline.stages.score_plan import Open
from eval_pipeline.stages.scorer import Scorer

if TYPE_CHECKING:
    import pandas as pd

    from eval_pipeline.evaluators.judging import Judging

COLUMNS = ("evaluator", "model", "calls", "input_tokens", "output_tokens", "cost_usd", "cost_usd_if_cached")
_VERDICT_TOKENS = 100  # a sentence or two, and a label


@dataclass(frozen=True)
class Estimate:
    rows: list[dict[str, Any]]  # one for each judge
    notes: list[str]

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.rows, columns=list(COLUMNS))


class Estimator:
    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._left_out: Counter[str] = Counter()
        self._keys: set[str] = set()
        self._sessions: set[str] = set()

    def add(self, sessions: Iterable[Open]) -> None:
        """Counts the calls for these sessions. One that was added before is passed over."""
        if (judging := self._scorer.judging) is None:
            return
        judging.engine.verdicts.journal.refresh()
        in_batches = judging.batches.waiting()
        for session, judges in sessions:
            if session.session_id in self._sessions:
                continue
            self._sessions.add(session.session_id)
            to_buy = []
            for ask in questions(self._scorer, session, judges):
                if judging.engine.verdicts.find(ask.key).paid:
                    continue
                if ask.key in self._keys:
                    self._left_out["the same question about the same content is asked once"] += 1
                elif ask.key in in_batches:
                    self._left_out["already in a batch"] += 1
                elif not judging.within_limit(ask.session_id):
                    self._left_out["beyond the limit"] += 1
                else:
                    self._keys.add(ask.key)
                    to_buy.append(ask)
            self._count(to_buy)

    def result(self, notes: Sequence[str] = ()) -> Estimate:
        if (judging := self._scorer.judging) is None:
            return Estimate([], ["No evaluator is a judge, so no model would be called."])
        rows = [self._row(judging, name) for name in judging.clients]
        left_out = [f"Left out, as {why}: {plural(count, 'call')}." for why, count in self._left_out.items()]
        return Estimate(rows, [*_summary(judging, rows), *left_out, *judging.moves(), *notes])

    def _count(self, asks: Sequence[Ask]) -> None:
        for steps in planned(asks):
            for ask, step in steps:
                if (question := first_fit(ask)[0]) is None:
                    self._left_out["too long for the judge's context"] += 1
                    continue
                counts = self._counts[ask.evaluator.name]
                counts["calls"] += 1
                counts["input"] += likely_input(request_for(ask, question))
                if question is ask.question and question.excerpt:
                    counts["read"] += int(step.cached / BYTES_PER_TOKEN)
                    if step.leads and step.marks:
                        counts["written"] += int((question.excerpt.size - step.cached) / BYTES_PER_TOKEN)

    def _row(self, judging: "Judging", name: str) -> dict[str, Any]:
        client, counts = judging.clients[name], self._counts[name]
        sent, output = counts["input"], counts["calls"] * _VERDICT_TOKENS
        in_batch = judging.batches.takes(client)
        cost = client.priced(Usage(sent, 0, 0, output), in_batch).cost_usd
        if_cached = cost if in_batch else client.priced(Usage(sent, counts["read"], counts["written"], output)).cost_usd
        return dict(zip(COLUMNS, (name, client.name, counts["calls"], sent, output, cost, if_cached), strict=True))


def _summary(judging: "Judging", rows: Sequence[dict[str, Any]]) -> list[str]:
    calls = plural(sum(row["calls"] for row in rows), "call")
    method = (
        f"Input is reckoned from its size, and a verdict as {_VERDICT_TOKENS} tokens; a model that reasons uses more."
    )
    if unpriced := sorted({row["model"] for row in rows if row["cost_usd"] is None}):
        return [f"{calls}, at an unknown cost: `prices` lacks {', '.join(unpriced)}.", method]
    cost, if_cached = (sum(row[name] for row in rows) for name in ("cost_usd", "cost_usd_if_cached"))
    saving = f", or ${if_cached:,.4f} if the provider's cache is hit" if if_cached < cost else ""
    notes = [f"{calls}, for about ${cost:,.4f}{saving}.", method]
    if (left := judging.engine.budget.left()) < inf:
        notes.append(f"The budget has ${left:,.4f} left{', so some scores may be skipped' if cost > left else ''}.")
    return notes
