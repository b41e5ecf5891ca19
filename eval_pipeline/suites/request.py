"""What a command, the Python API or a Dagster run asks of a suite, as plain values."""

from typing import Any

from eval_pipeline.config import Config
from eval_pipeline.lake.runs import RunFiles
from eval_pipeline.models import Spending
from eval_pipeline.suites.redteam.run import RedTeamRun
from eval_pipeline.suites.run import Run
from eval_pipeline.suites.shadow import ShadowRun
from eval_pipeline.suites.suite import Suite


def build_run(
    config: Config,
    suite: str | Suite,
    name: str | None = None,
    target: str | None = None,
    concurrency: int | None = None,
    agent_version: str | None = None,
    baseline: str | None = None,
    budget: float | None = None,
    shadow: bool = False,
    redteam: bool = False,
    **options: Any,
) -> Run:
    """`options` are those of a Run, or with `shadow` of a ShadowRun, or with `redteam` of a RedTeamRun."""
    overrides = {"target": target, "concurrency": concurrency, "agent_version": agent_version}
    chosen = suite if isinstance(suite, Suite) else Suite.configured(config, suite)
    chosen = chosen.changed(**{key: value for key, value in overrides.items() if value is not None})
    if budget is not None:
        chosen.spending = Spending(budget)
    if baseline is not None:
        RunFiles(chosen.pipeline.lake.store, baseline).record()
    given = {key: value for key, value in options.items() if value is not None}
    if shadow:
        return ShadowRun(chosen, name, **given)
    if redteam:
        return RedTeamRun(chosen, name, baseline=baseline, **given)
    if baseline is not None:
        chosen = chosen.changed(gate=chosen.settings.gate.model_copy(update={"baseline": baseline}))
    return Run(chosen, name, **given)
