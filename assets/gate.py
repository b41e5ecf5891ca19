"""A gate's decision as an asset check."""

import dagster as dg

from eval_pipeline.analysis.gate import Decision
from eval_pipeline.analysis.rules import Rule
from eval_pipeline.assets.metadata import table

GATE_CHECK = "gate"


def gate_check_result(decision: Decision) -> dg.AssetCheckResult:
    """Inconclusive has the severity of a failure: either must hold back whatever a blocking check guards."""
    rules = table((rule._asdict() for rule in decision.rules), Rule._fields)
    return dg.AssetCheckResult(
        check_name=GATE_CHECK,
        passed=bool(decision),
        severity=dg.AssetCheckSeverity.ERROR,
        description=decision.reason,
        metadata={"run": decision.results.run, "verdict": decision.verdict, "rules": rules},
    )
