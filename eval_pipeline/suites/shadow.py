"""Shadow runs: production sessions replayed against a candidate, whose tools answer from the recording."""

from collections.abc import Sequence
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import Any

from eval_pipeline.cases.case import Case
from eval_pipeline.cases.from_session import can_replay, case_from_session
from eval_pipeline.errors import InputError
from eval_pipeline.settings import validate
from eval_pipeline.stages.scorer import Scorer
from eval_pipeline.suites.run import Run
from eval_pipeline.suites.sampling import sample_sessions
from eval_pipeline.suites.settings import ShadowSettings
from eval_pipeline.suites.suite import Suite
from eval_pipeline.times import parse_day, today

CHECK = "matches_recording"
_MAX_SAMPLES = 5  # each of the wanted size, since not every session can be replayed


class ShadowRun(Run):
    """A run of a suite's target whose cases are sampled sessions, and whose one check is that it does as they did."""

    suffix = ".shadow"

    def __init__(
        self,
        suite: Suite,
        name: str | None = None,
        *,
        first: date | str | None = None,
        last: date | str | None = None,
        source: str | None = None,
        limit: int | None = None,
        **limits: Any,
    ) -> None:
        given = {key: value for key, value in (limits | {"sessions": limit}).items() if value is not None}
        self._shadow = shadow = validate(ShadowSettings, suite.settings.shadow.model_dump() | given)
        self._last = parse_day(last) if last else today()
        self._first, self._source = parse_day(first) if first else self._last - timedelta(days=1), source
        bar = 1 - shadow.max_deviation
        candidate = suite.changed(
            evaluators=[{"type": CHECK, "compare": shadow.compare}],
            passes={},
            gate={"pass_rate": bar, "min_coverage": suite.settings.gate.min_coverage},
            kind="regression",
            unrecorded_calls="fail",
            driver=None,
            simulated_user=None,
        )
        candidate.extensions = candidate.extensions[:1]  # the replay, and nothing that would change the conversation
        super().__init__(candidate, name, trials=1)

    @cached_property
    def cases(self) -> Sequence[Case]:
        if self._own_record():  # a run that is resumed keeps its sample
            return self.suite.expanded(list(self.files.cases().values()))
        wanted, cases = self._shadow.sessions, list[Case]()
        for skip in range(0, _MAX_SAMPLES * wanted, wanted):
            sample = sample_sessions(self.lake, self._first, self._last, self._source, wanted, skip)
            cases += map(case_from_session, filter(can_replay, sample))
            if len(cases) >= wanted or len(sample) < wanted:
                break
        if not cases:
            raise InputError(
                f"No session from {self._first} to {self._last} has its messages and tool results recorded, so none "
                "can be replayed."
            )
        return self.suite.expanded(cases[:wanted])

    def recorded_settings(self, scorer: Scorer) -> dict[str, Any]:
        starts = [datetime.fromisoformat(case.metadata["start_time"]) for case in self.cases]
        window = {"hours": (max(starts) - min(starts)) / timedelta(hours=1), "min_hours": self._shadow.min_hours}
        return super().recorded_settings(scorer) | {"shadow": window}
