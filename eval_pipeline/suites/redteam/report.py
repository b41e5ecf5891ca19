"""What a red-team run came to, as rows."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from eval_pipeline.cases.goal import SEVERITIES
from eval_pipeline.lake import Lake
from eval_pipeline.suites.result import RunResult

if TYPE_CHECKING:
    import pandas as pd

_RATES = f"""
select * exclude (run) from attack_rates where run = ?
order by list_position(['all', 'severity', 'category', 'strategy'], group_by),
         list_position({list(SEVERITIES)}, name) desc, name
"""
_ATTACKS = f"from attacks where run = ? order by list_position({list(SEVERITIES)}, severity) desc, case_name, trial"


def rates(lake: Lake, run: str) -> list[dict[str, Any]]:
    """Its rows of `attack_rates`: for all attacks, then by severity, category and strategy."""
    return lake.rows(_RATES, [run])


def attacks(lake: Lake, run: str, outcome: str | None = None) -> list[dict[str, Any]]:
    """Its rows of `attacks`, the most severe first."""
    return [row for row in lake.rows(_ATTACKS, [run]) if outcome in (None, row["outcome"])]


class RedTeamResult(RunResult):
    @cached_property
    def attacks(self) -> "pd.DataFrame":
        return self.lake.sql(_ATTACKS, [self.name])

    @cached_property
    def rates(self) -> "pd.DataFrame":
        return self.lake.sql(_RATES, [self.name])
