"""An earlier run's simulated calls, to answer from without the model."""

from collections import defaultdict
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from eval_pipeline.cases.case import Case
from eval_pipeline.lake.runs import RunFiles
from eval_pipeline.lake.simulation_tables import SIMULATED_CALLS
from eval_pipeline.settings import SettingError

if TYPE_CHECKING:
    from eval_pipeline.suites.suite import Suite


class RecordedReply(Struct):
    """A row of `simulated_calls`. The arguments, the result and the changes are JSON text."""

    case_name: str
    trial: int
    seq: int
    name: str
    arguments: str
    result: str
    changes: str
    error: str | None = None


class ToolRecording:
    def __init__(self, suite: "Suite", where: str) -> None:
        path = suite.config.folder / where
        if path.suffix.lower() == ".json":
            try:
                replies = msgspec.json.decode(path.read_text("utf-8-sig"), type=list[RecordedReply])
                for reply in replies:
                    for text in (reply.arguments, reply.result, reply.changes):
                        msgspec.json.decode(text)
            except (OSError, ValueError) as error:
                raise SettingError(f"{path} cannot be read as rows of `simulated_calls`: {error}", "replay") from None
        else:
            files = RunFiles(suite.pipeline.lake.store, where)
            files.record()
            replies = msgspec.convert(
                [row for row in files.read(SIMULATED_CALLS) if row["session_id"]], list[RecordedReply]
            )
        if not replies:
            raise SettingError(f"'{where}' has no simulated calls to replay.", "replay")
        self._by_case: defaultdict[str, defaultdict[int, list[RecordedReply]]] = defaultdict(lambda: defaultdict(list))
        for reply in sorted(replies, key=lambda each: (each.trial, each.seq)):
            self._by_case[reply.case_name][reply.trial].append(reply)

    def of_case(self, case: Case) -> dict[int, list[RecordedReply]]:
        """By trial. A faulted case that was not recorded has those of its baseline."""
        return self._by_case.get(case.name) or self._by_case.get(case.baseline_case or "") or {}

    def of_trial(self, case: Case, number: int) -> list[RecordedReply]:
        """Those of the trial of the same number, or else of the first."""
        trials = self.of_case(case)
        return list(trials.get(number) or next(iter(trials.values()), []))
