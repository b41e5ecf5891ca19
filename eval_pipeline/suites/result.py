"""What a run came to, for Python."""

from functools import cached_property
from typing import TYPE_CHECKING

from eval_pipeline.analysis.gate import Decision, decide
from eval_pipeline.lake import Lake

if TYPE_CHECKING:
    import pandas as pd


class RunResult:
    """True only if the gate passed. Each table is read when it is first asked for."""

    def __init__(self, lake: Lake, name: str) -> None:
        self.lake, self.name = lake, name

    @cached_property
    def gate(self) -> Decision:
        """The gate's decision on the run."""
        return decide(self.lake, self.name)

    @cached_property
    def trials(self) -> "pd.DataFrame":
        """Its rows of `trials`, each with the session's last `output`."""
        query = """
            select trials.*, output from trials left join sessions using (run, day, session_id)
            where run = ? order by case_name, trial
        """
        return self.lake.sql(query, [self.name])

    @cached_property
    def scores(self) -> "pd.DataFrame":
        """Like the next two, its rows of that table."""
        return self.lake.sql("from scores where run = ? order by case_name, trial, evaluator, turn, seq", [self.name])

    @cached_property
    def pass_k(self) -> "pd.DataFrame":
        return self.lake.sql("from pass_k where run = ? order by k", [self.name])

    @cached_property
    def fault_drops(self) -> "pd.DataFrame":
        return self.lake.sql("from fault_drops where run = ? order by condition, measure", [self.name])

    @property
    def passed(self) -> bool:
        return bool(self.gate)

    def require(self) -> None:
        """Fails a test, with the rules that were not met, unless the gate passed."""
        self.gate.require()

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return repr(self.gate)
